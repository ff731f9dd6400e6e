#define ERROR_IMPLEMENTATION
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Room for the longest path, so that what follows one is formatted before anything is cut. */
enum { DRAFT_BYTES = 8192 };

static enum error_kind kind_of(int code)
{
    switch (code) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERROR_DENIED;
    case EEXIST:
        return ERROR_CONFLICT;
    case EAGAIN:
    case ESTALE:
    case ETIMEDOUT:
        return ERROR_TRANSIENT;
    case ECANCELED:
        return ERROR_CANCELLED;
    default:
        return ERROR_SYSTEM;
    }
}

/* Any of the parts may be err->text itself. */
static bool compose(struct error *err, const char *first, const char *separator, const char *last)
{
    char whole[2 * DRAFT_BYTES];
    int wanted = snprintf(whole, sizeof(whole), "%s%s%s", first, separator, last);
    size_t len = MIN((size_t)wanted, sizeof(whole) - 1);
    if (len < sizeof(err->text)) {
        memcpy(err->text, whole, len + 1);
        return false;
    }
    size_t head = sizeof(err->text) / 2;
    size_t tail = sizeof(err->text) - head - sizeof("...");
    memcpy(err->text, whole, head);
    memset(err->text + head, '.', 3);
    memcpy(err->text + head + 3, whole + len - tail, tail + 1);
    return false;
}

#define FORMAT_DRAFT(draft, fmt)                                                                   \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, fmt);                                                                       \
        vsnprintf(draft, sizeof(draft), fmt, args);                                                \
        va_end(args);                                                                              \
    } while (0)

bool error_set(struct error *err, enum error_kind kind, const char *fmt, ...)
{
    char draft[DRAFT_BYTES];
    FORMAT_DRAFT(draft, fmt);
    err->kind = kind;
    return compose(err, draft, "", "");
}

bool error_errno(struct error *err, int code, const char *fmt, ...)
{
    char draft[DRAFT_BYTES];
    char scratch[128];
    FORMAT_DRAFT(draft, fmt);
    err->kind = kind_of(code);
    return compose(err, draft, ": ", strerror_r(code, scratch, sizeof(scratch)));
}

bool error_wrap(struct error *err, const char *fmt, ...)
{
    char draft[DRAFT_BYTES];
    FORMAT_DRAFT(draft, fmt);
    return compose(err, draft, ": ", err->text);
}

bool error_hint(struct error *err, const char *fmt, ...)
{
    char draft[DRAFT_BYTES];
    FORMAT_DRAFT(draft, fmt);
    return compose(err, err->text, "; ", draft);
}
