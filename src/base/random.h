/* random: gives bytes that nobody can guess. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Aborts if the kernel has none to give, since no key may be made without them. */
void random_fill(void *data, size_t len);

uint64_t random_number(void);

/* `len` bytes, at most 64, in hexadecimal. */
char *random_hex(size_t len);
