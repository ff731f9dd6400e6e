/* unit: cmocka, and what most tests want beside it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"
#include "base/mem.h"
#include "base/random.h"

/* A failed assertion does not return, which the static analyser cannot see. */
#ifdef __clang_analyzer__
#undef assert_true
#undef assert_non_null
#undef fail_msg
#define assert_true(condition) ((condition) ? (void)0 : abort())
#define assert_non_null(pointer) assert_true(pointer)
#define fail_msg(...) abort()
#endif

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* For a call that takes `&err`. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (!(call)) {                                                                             \
            fail_msg("%s: %s", #call, err.text);                                                   \
        }                                                                                          \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part)) {                                                                 \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
        }                                                                                          \
    } while (0)

/* Compares a string that the caller would have to free. */
void assert_owned_equal(char *actual, const char *expected);

/* SCOPED(scratch_free) char *dir = scratch_new(); */
char *scratch_new(void);
void scratch_free(char **dir);

/* Writes `text` to `dir`/`name`, making the folders on the way. */
void scratch_write(const char *dir, const char *name, const char *text);
