/* macro: defines the few language extensions that the whole tree uses. */
#pragma once

#define PRINTF_LIKE(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* Runs `cleanup(&variable)` when the variable leaves scope. Initialise it where it is declared. */
#define SCOPED(cleanup_function) __attribute__((cleanup(cleanup_function)))

/* Defines `destructor##p`, for use with SCOPED on a pointer. */
#define DEFINE_FREEP(type, destructor)                                                             \
    static inline void destructor##p(__typeof__(type) **pointer)                                   \
    {                                                                                              \
        destructor(*pointer);                                                                      \
    }

/* Pass ownership out of a scoped variable. */
#define TAKE(variable) TAKE_AND_SET(variable, NULL)
#define TAKE_FD(variable) TAKE_AND_SET(variable, -1)
#define TAKE_AND_SET(variable, empty)                                                              \
    ({                                                                                             \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = (empty);                                                                      \
        taken_;                                                                                    \
    })

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments twice. */
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif
