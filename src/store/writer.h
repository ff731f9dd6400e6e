/* writer: uploads an object whose length is not known until its end. One thread calls these
 * functions.
 *
 * A small object goes in one request, a larger one as parts in parallel. Five parts are kept for
 * retries. For objects of up to 70 GiB, the writers of a process share 32 MiB of memory for them.
 * Others are in nameless files in $TMPDIR or /var/tmp, and in memory if there is no room there. */
#pragma once

#include "store/store.h"

struct writer;

/* `expected_bytes` is a guess, 0 for none. It sizes the parts, but a terabyte more will fit. */
struct writer *writer_new(struct store *store, const char *key, int64_t expected_bytes,
                          struct progress *progress);

/* After a failure, only writer_free may follow. */
bool writer_add(struct writer *writer, const void *data, size_t len, struct error *err);

/* Makes the object appear. `ret_receipt` may be NULL. */
bool writer_finish(struct writer *writer, struct store_receipt *ret_receipt, struct error *err);

/* Leaves nothing in the store unless the object was finished. */
void writer_free(struct writer *writer);
DEFINE_FREEP(struct writer, writer_free)

/* The size of the part `number`, counted from 1. */
int64_t writer_part_size(int64_t expected_bytes, int number);
