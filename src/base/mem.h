/* mem: allocates memory, and aborts when there is none. Limit any size that comes from outside. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include "base/macro.h"

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

void *xmalloc(size_t size) NEVER_NULL;
void *xcalloc(size_t count, size_t size) NEVER_NULL;
void *xreallocarray(void *memory, size_t count, size_t size) NEVER_NULL;
char *xstrndup(const char *text, size_t len) NEVER_NULL;
char *xasprintf(const char *fmt, ...) PRINTF_LIKE(1, 2) NEVER_NULL;
char *xvasprintf(const char *fmt, va_list args) PRINTF_LIKE(1, 0) NEVER_NULL;

/* NULL gives NULL. */
char *xstrdup(const char *text);

/* For a library's constructor that fails only for lack of memory. */
void *mem_checked(void *memory) NEVER_NULL;

/* SCOPED(freep) char *text = ...; */
static inline void freep(void *pointer)
{
    free(*(void **)pointer);
}
