/* commit_log: reads and writes a prefix's last commit, as the store keeps it.
 *
 * One object, the head, is replaced with If-Match. It names the writer, lists the journal's
 * segments, which never change, and carries the latest records itself. So one request commits, and
 * a writer that has been replaced cannot. */
#pragma once

#include "base/vec.h"
#include "mirror/remote/manifest.h"
#include "store/store.h"

#define COMMIT_LOG_HOME STORE_PRIVATE "/hosts/main/"
#define COMMIT_LOG_HEAD COMMIT_LOG_HOME "head"
#define COMMIT_LOG_JOURNAL COMMIT_LOG_HOME "journal/"
#define COMMIT_LOG_SIDE COMMIT_LOG_HOME "side/"
#define COMMIT_LOG_OFFERS COMMIT_LOG_HOME "offers/"
#define COMMIT_LOG_INTENT COMMIT_LOG_HOME "intent"
#define COMMIT_LOG_ASIDE STORE_PRIVATE "/aside/"

#define COMMIT_LOG_MAX_BYTES ((size_t)1 << 30)

struct writer_id {
    char id[24]; /* "" if the prefix has no writer */
    char host[72];
    char pid_space[80]; /* where `pid` has its meaning: the boot and the pid namespace */
    int64_t pid;
    int64_t started; /* in clock ticks since that boot */
    uint32_t mark;   /* of the run whose hosts it commits for; else 0 */
};

/* As the object's "writer", if it has an id. */
void writer_format(const struct writer_id *writer, json_t *object);
void writer_parse(struct writer_id *writer, const json_t *object);

struct segment {
    char name[48];
    uint32_t crc32c;
};

struct head {
    int64_t commit;
    int64_t turn; /* counts the writes, so that no two heads are alike */
    struct writer_id writer;
    VEC(struct segment) segments;
    int64_t record_count; /* in the segments and in `recent` */
    struct buf recent;
    json_t *pool; /* NULL unless hosts share the prefix; see pending_parts.h */
};

void head_done(struct head *head);
void head_format(const struct head *head, struct buf *out);

/* Fills an empty head. A newer format is ERROR_INVALID. */
bool head_parse(struct head *head, const char *text, size_t len, struct error *err);

/* Like store_read into an empty `text`, and store_write, but `progress` counts only users' files.
 */
bool commit_log_read(struct store *store, const char *key, struct buf *text,
                     struct progress *progress, struct store_object *ret_object, struct error *err);
bool commit_log_write(struct store *store, const char *key, const void *data, size_t len,
                      const struct store_condition *condition, struct progress *progress,
                      struct store_object *ret_object, struct error *err);

/* Fills an empty head. ERROR_NOT_FOUND if the prefix has none. */
bool head_read(struct store *store, struct progress *progress, struct head *head,
               struct store_object *ret_object, struct error *err);

/* For records that are missing or damaged. */
#define COMMIT_LOG_HINT "to take the prefix as it is, delete its " STORE_PRIVATE "/"

struct commit_log {
    bool exist;                 /* if not, `manifest` lists what another tool left in the prefix */
    struct store_object object; /* the head's */
    struct head head;
    struct manifest manifest;
    char *refused_key; /* one of another tool's that no folder can hold */
};

void commit_log_done(struct commit_log *records);

/* Replaces the content of `records`. */
bool commit_log_load(struct store *store, struct progress *progress, struct commit_log *records,
                     struct error *err);

/* The same in two steps, for a writer: nobody else changes the journal between them. */
bool commit_log_load_head(struct store *store, struct progress *progress,
                          struct commit_log *records, struct error *err);
bool commit_log_load_manifest(struct store *store, struct progress *progress,
                              struct commit_log *records, struct error *err);

/* Where one writer's doubtful files go, given a name of its own. */
char *commit_log_aside_prefix(const char *name);

/* The key for `path` below that; with `name` in its place if the store refuses it. */
char *commit_log_aside_key(const struct store *store, const char *prefix, const char *path,
                           const char *name);

/* Whether a key is part of the plain copy, and not one of our records or SageMaker's markers. */
bool commit_log_is_plain_key(const char *key);
