/* fuzz: what the targets share. Each defines fuzz_one, which libFuzzer or replay.c calls. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/buf.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/utf8.h"

/* `data` is a copy that the target may change, with a NUL after it. */
void fuzz_one(char *data, size_t len);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

#define CHECK(property) ((property) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #property, ""))
#define CHECK_OK(call) ((call) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #call, err.text))
#define CHECK_SAME(a, b) fuzz_check_same(__FILE__, __LINE__, a, b)

_Noreturn void fuzz_fail(const char *file, int line, const char *what, const char *more);
void fuzz_check_same(const char *file, int line, const char *a, const char *b);

bool fuzz_is_utf8(const char *text);
bool fuzz_same_bytes(const struct buf *a, const struct buf *b);

/* Cuts an input into pieces, the same way each time. */
struct pieces_of {
    const char *data; /* of the present piece, in memory of just that size */
    size_t len;
    const char *rest;
    size_t left;
    uint64_t seed;
};

/* With a `seed` of 0 there is one piece. */
struct pieces_of fuzz_cut(const char *data, size_t len, uint64_t seed);
bool fuzz_next_piece(struct pieces_of *pieces);
void fuzz_pieces_done(struct pieces_of *pieces);

#define FUZZ_EACH_PIECE(piece, data, len, seed)                                                    \
    for (SCOPED(fuzz_pieces_done) struct pieces_of(piece) = fuzz_cut(data, len, seed);             \
         fuzz_next_piece(&(piece));)

/* A file in memory with this content. There is only one, and the caller does not close it. */
int fuzz_file(const void *data, size_t len);
const char *fuzz_file_path(void);

/* Reads "FIRST LINE\nname: value\n\nbody" in place. Header names come out in lower case. */
struct message {
    char *first_line;
    struct strv headers;
    const char *body;
    size_t body_len;
};

struct message fuzz_message(char *data, size_t len);
void fuzz_message_done(struct message *message);

/* Takes the bytes up to the next "\n~\n" off the input, and puts a NUL after them. */
char *fuzz_take_section(char **data, size_t *len, size_t *ret_len);
