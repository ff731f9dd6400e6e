/* random: gives bytes that nobody can guess, and numbers that a seed repeats. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Aborts if the kernel has none to give, since no key may be made without them. */
void random_fill(void *data, size_t len);

uint64_t random_number(void);

/* Advances `state`, which starts as the seed. The numbers are the same on every machine and in
 * every release. */
uint64_t random_next(uint64_t *state);

/* `len` bytes, at most 64, in hexadecimal. */
char *random_hex(size_t len);
