/* stream_writer: adds to a job's stream (job_stream.h), on a thread of its own. Until the store has
 * them, the bytes wait in a file. One thread calls these functions.
 *
 * Each head replaces exactly the one before, so a writer learns when another has taken over. */
#pragma once

#include "backend/stream/job_stream.h"

struct stream_writer;

/* Goes on from `last`. Its first head takes the stream over. The store must outlive it. */
bool stream_writer_new(struct store *store, const struct stream_head *last, const char *spool_dir,
                       struct stream_writer **ret_writer, struct error *err);
void stream_writer_free(struct stream_writer *writer);

/* `data` is whole pieces. */
bool stream_writer_add(struct stream_writer *writer, const struct buf *data, struct error *err);

/* Asks for a head with all bytes so far, and with the keys of `record`, whose reference it takes.
 * Unless it `is_urgent`, that waits a little for more. Returns a number for the calls below. */
int64_t stream_writer_publish(struct stream_writer *writer, json_t *record, bool is_urgent);

/* Whether that head, or a later one, is stored. */
bool stream_writer_has_stored(const struct stream_writer *writer, int64_t ticket);

/* Waits until the last head is. */
bool stream_writer_flush(struct stream_writer *writer, struct progress *progress,
                         struct error *err);

/* The error that is being retried, or NULL. */
char *stream_writer_trouble(const struct stream_writer *writer);

bool stream_writer_is_replaced(const struct stream_writer *writer);
