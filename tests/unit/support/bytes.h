/* bytes: what the tests of stores and file formats share. */
#pragma once

#include "base/buf.h"
#include "unit.h"

/* `len` bytes that do not compress. */
struct buf bytes_random(uint64_t seed, size_t len);

struct buf bytes_of_file(const char *dir, const char *name);
void bytes_to_file(const char *dir, const char *name, const struct buf *bytes);

/* A descriptor of a nameless file with this content, at its start. */
int bytes_open(const void *data, size_t len);

void assert_bytes_equal(const struct buf *actual, const struct buf *expected);
void assert_file_holds(const char *dir, const char *name, const char *text);

/* All that is below `dir`, in order and separated by spaces. A folder ends in "/", a link in "@".
 */
void assert_tree(const char *dir, const char *expected);

/* Runs `script` with sh in `dir`; it must succeed. */
void assert_shell(const char *dir, const char *script);

/* For a call that takes `&err`. */
#define assert_fails(call, expected_kind, part)                                                    \
    do {                                                                                           \
        assert_false(call);                                                                        \
        assert_contains(err.text, part);                                                           \
        assert_int_equal(err.kind, expected_kind);                                                 \
    } while (0)
