#include "base/mem.h"

#include <stdio.h>
#include <string.h>

void *mem_checked(void *memory)
{
    if (!memory) {
        fputs("spotter: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return mem_checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return mem_checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xreallocarray(void *memory, size_t count, size_t size)
{
    return mem_checked(reallocarray(memory, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return text ? mem_checked(strdup(text)) : NULL;
}

char *xstrndup(const char *text, size_t len)
{
    return mem_checked(strndup(text, len));
}

char *xvasprintf(const char *fmt, va_list args)
{
    char *text = NULL;
    return mem_checked(vasprintf(&text, fmt, args) < 0 ? NULL : text);
}

char *xasprintf(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *text = xvasprintf(fmt, args);
    va_end(args);
    return text;
}
