/* s3_multipart_state: keeps the unfinished uploads of the embedded store. They are on disk, beside
 * the buckets, so they outlive the server: .uploads/ID/ holds upload.json and a file for each part.
 *
 * One that nothing has been added to for a week is removed. A completed one stays for a day without
 * its parts, so that a client whose answer was lost can ask again. */
#pragma once

#include "base/vec.h"
#include "store/store.h"

struct s3_pending {
    char *id; /* sorts by age */
    char *bucket;
    char *key;
    int64_t created_ms;
    char *etag;           /* of the object, once it is completed */
    struct strv metadata; /* of the object; once it is completed, with its checksum */
    char *algorithm;      /* of the checksum that the object is to have, or NULL */
    bool composite;       /* that checksum is made from those of the parts */
    int dir;
};

#define S3_PENDING_NONE ((struct s3_pending){.dir = -1})

struct s3_pendings {
    VEC(struct s3_pending) all;
};

void s3_pending_done(struct s3_pending *upload);
void s3_pendings_done(struct s3_pendings *list);

/* The folder store that holds them, which the calls below take. */
struct store *s3_multipart_state_store(const char *store_root);

/* Gives `upload` its id and time, and records it. */
bool s3_multipart_state_create(struct store *uploads, struct s3_pending *upload,
                               struct progress *progress, struct error *err);

/* Locks it until s3_pending_done: `alone` to end it, else to add to it. An id that is not, or no
 * longer, an upload is ERROR_NOT_FOUND. */
bool s3_multipart_state_open(struct store *uploads, const char *id, bool alone,
                             struct progress *progress, struct s3_pending *upload,
                             struct error *err);

/* The key of a part in `uploads`. */
char *s3_multipart_state_part_key(const struct s3_pending *upload, int64_t number);

bool s3_multipart_state_mark_complete(struct store *uploads, struct s3_pending *upload,
                                      const char *etag, struct progress *progress,
                                      struct error *err);
bool s3_multipart_state_remove(struct store *uploads, const char *id, struct error *err);

/* Removes those that are too old, and lists the unfinished rest by key and id. */
bool s3_multipart_state_list(struct store *uploads, struct s3_pendings *list, struct error *err);
