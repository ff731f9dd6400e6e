/* vec: defines typed arrays that grow. All zeros is an empty one; free `items` when done. The
 * macros evaluate the vector more than once. */
#pragma once

#include <stddef.h>

#include "base/mem.h"

#define VEC(type)                                                                                  \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t len;                                                                                \
        size_t capacity;                                                                           \
    }

/* May move the items. */
#define VEC_PUSH(vec, ...)                                                                         \
    do {                                                                                           \
        if ((vec)->len == (vec)->capacity) {                                                       \
            (vec)->capacity = MAX(2 * (vec)->capacity, 8);                                         \
            (vec)->items = xreallocarray((vec)->items, (vec)->capacity, sizeof(*(vec)->items));    \
        }                                                                                          \
        (vec)->items[(vec)->len] = __VA_ARGS__;                                                    \
        (vec)->len++;                                                                              \
    } while (0)

/* Declares `item` as a pointer to each element in turn. */
#define VEC_EACH(item, vec)                                                                        \
    for (__typeof__(*(vec)->items) *(item) = (vec)->items;                                         \
         (item) && (item) < (vec)->items + (vec)->len; (item)++)

#define VEC_SORT(vec, compare)                                                                     \
    do {                                                                                           \
        if ((vec)->len > 1) {                                                                      \
            qsort((vec)->items, (vec)->len, sizeof(*(vec)->items), compare);                       \
        }                                                                                          \
    } while (0)
