/* error: says why an operation failed, in a form that a user can act on. The caller owns the
 * struct, usually on its stack; nothing here allocates. Code branches on `kind`. Only people read
 * `text`. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"

enum error_kind {
    ERROR_SYSTEM,    /* none of the others */
    ERROR_INVALID,   /* the input is wrong, and will be wrong the next time too */
    ERROR_NOT_FOUND, /* no such file, key, bucket or job */
    ERROR_DENIED,
    ERROR_CONFLICT,  /* it exists already, or somebody else changed it first */
    ERROR_CORRUPT,   /* the bytes are not those that were stored */
    ERROR_TRANSIENT, /* worth another try */
    ERROR_CANCELLED,
};

struct error {
    enum error_kind kind;
    char text[1024]; /* outermost step first: "restore job-7: open a.pt: Permission denied" */
};

/* All return false, so that a failure is reported and returned in one statement. */
bool error_set(struct error *err, enum error_kind kind, const char *fmt, ...) PRINTF_LIKE(3, 4);
bool error_errno(struct error *err, int code, const char *fmt, ...) PRINTF_LIKE(3, 4);

/* Puts the enclosing step in front. If all does not fit, the middle goes and the cause stays. */
bool error_wrap(struct error *err, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Puts "; " and the fix at the end. */
bool error_hint(struct error *err, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Lets the static analyser, which reads one file at a time, see that they return false. */
#if defined(__clang_analyzer__) && !defined(ERROR_IMPLEMENTATION)
#define error_set(...) (error_set(__VA_ARGS__), false)
#define error_errno(...) (error_errno(__VA_ARGS__), false)
#define error_wrap(...) (error_wrap(__VA_ARGS__), false)
#define error_hint(...) (error_hint(__VA_ARGS__), false)
#endif
