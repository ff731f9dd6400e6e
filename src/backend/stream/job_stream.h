/* job_stream: reads a job's stream, by which its files and its state travel through a store.
 *
 * The stream is all the pieces (piece.h) that its hosts have written. Each full segment of it is an
 * object that never changes. One more, the head, has the state and the rest of the bytes, so a
 * reader asks for one object and never sees a state before the output that led to it. These calls
 * block. */
#pragma once

#include "spec/spec.h"
#include "store/store.h"

/* Keys below job_stream_uri. */
#define STREAM_HEAD "head"
#define STREAM_SOURCE "source.tar.gz"
#define STREAM_COMMANDS "commands" /* all that the submitter has sent, a byte each */

/* Keys of the head's record. */
#define HEAD_NODE "Node"        /* where its writer runs */
#define HEAD_STATE "State"      /* the job's */
#define HEAD_STARTED "Started"  /* the last attempt whose agents may have started, or 0 */
#define HEAD_HAS_LEFT "HasLeft" /* its writer has ended, so the next need not wait */

enum { STREAM_VERSION = 1, STREAM_SEGMENT_BYTES = 128 << 10 };

/* A writer replaces the head at least this often. */
#define STREAM_BEAT_MS (5 * SECOND_MS)

/* A private folder beside the job's output, which no other job has. */
char *job_stream_uri(const struct spec *spec);

/* All zeros stands for a stream that has no head yet. */
struct stream_head {
    json_t *record;
    int64_t bytes; /* of the whole stream */
    struct buf tail;
    struct store_object object;
};

void stream_head_done(struct stream_head *head);

/* Replaces `head` by the content of that object. Pure. */
bool stream_head_parse(struct stream_head *head, const char *data, size_t len, struct error *err);

/* Brings `head` up to date. `*ret_changed` may be NULL. */
bool stream_head_refresh(struct stream_head *head, struct store *store, struct progress *progress,
                         bool *ret_changed, struct error *err);

/* `writers` lists the first segment of each writer that the stream has had. Its place in that list
 * is in a segment's key, so that a writer who has been replaced cannot overwrite the next one's. */
char *job_stream_segment_key(const json_t *writers, int64_t number);

/* Writes the pieces from `*cursor` up to the head into `job_dir`, and moves the cursor along. */
bool job_stream_fetch(const struct stream_head *head, struct store *store, const char *job_dir,
                      int64_t *cursor, struct progress *progress, struct error *err);

/* The job's code, from the submitter's folder of the job, and into a host's. */
bool job_stream_send_source(struct store *store, const char *job_dir, struct progress *progress,
                            struct error *err);
bool job_stream_fetch_source(struct store *store, const char *job_dir, struct progress *progress,
                             struct error *err);

/* Deletes all of it. */
bool job_stream_remove(struct store *store, struct progress *progress, struct error *err);
