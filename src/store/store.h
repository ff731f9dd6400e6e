/* store: reads and writes objects below a root, which is a folder or an S3 prefix. One interface
 * serves both.
 *
 * Keys are relative to the root. Calls block, and any number of threads may make them at once. Each
 * retries what is transient for as long as its `progress` allows, and counts its bytes there. A
 * reader sees an object's old content or its new, never a part. Errors name the object.
 *
 * TensorBoard's event files in a folder are the exception. If a write without a condition only adds
 * to an object whose name has "tfevents" in it, the file is appended to. A reader, or a kill, may
 * then meet the old content with a part of the rest. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/strv.h"
#include "formats/crc.h"

/* The folder below a root that holds Spotter's own records. */
#define STORE_PRIVATE ".spotter"

/* Begins the key of an object that tests the store. One that is left may be deleted at any time. */
#define STORE_PROBE STORE_PRIVATE "/probe-"

/* If this variable names a folder, s3://BUCKET/KEY is the file BUCKET/KEY in it (embedded.h). */
#define STORE_EMBEDDED_VARIABLE "SPOTTER_EMBEDDED_STORE"

struct store;

struct store_object {
    int64_t size;
    int64_t modified_ms; /* by the store's clock */
    char etag[128];      /* opaque; differs whenever the content does */

    /* The checksum of the whole object, if the store keeps one. Only store_head need give it. */
    enum crc_kind crc_kind;
    uint64_t crc;
};

/* Bytes to send. `read` fills `data` entirely, and is called again for the same bytes on a retry.
 * Its failure ends the call with that error. */
struct store_source {
    bool (*read)(void *arg, void *data, size_t len, int64_t offset, struct error *err);
    void *arg;

    /* In a folder, nobody but its owner gets more access to the object than this gives. 0 stands
     * for 0666, and the umask applies. All parts of an upload must have the same. */
    uint32_t mode;
};

/* Takes received bytes, in order and once each. `offset` is within the object. */
struct store_sink {
    bool (*write)(void *arg, const void *data, size_t len, int64_t offset, struct error *err);
    void *arg;
};

/* A write whose condition fails gives ERROR_CONFLICT. That may also follow a retry whose first try
 * did arrive, so read the object back before believing it. NULL is no condition. A store that
 * cannot enforce one gives ERROR_INVALID, and leaves the object alone. */
struct store_condition {
    bool absent;
    const char *etag;
};

/* Touches neither network nor disk. A folder root is created by the first write. */
bool store_open(const char *uri, struct store **ret_store, struct error *err);

/* The same, with the settings of `env` in place of this process's. It must outlive the store. */
bool store_open_in(const struct strv *env, const char *uri, struct store **ret_store,
                   struct error *err);
void store_free(struct store *store);
DEFINE_FREEP(struct store, store_free)

/* The key as a user would name it: a path, or "s3://...". "" is the root. */
char *store_locate(const struct store *store, const char *key);

/* What tells this store from another whose objects have the same locations. */
char *store_endpoint(const struct store *store);

/* The root's path if it is a folder, else NULL. */
const char *store_folder(const struct store *store);

/* The time of the quickest request so far. It is 0 before the first, and for a folder. */
int64_t store_round_trip_ms(const struct store *store);

/* Whether the store could hold this key; ERROR_INVALID says why not. */
bool store_key_valid(const struct store *store, const char *key, struct error *err);

/* Whether the key is below a STORE_PRIVATE folder, of this root or of one further down. */
bool store_key_is_private(const char *key);

/* Whether the bucket is there and accepts our credentials, or the folder can be made and written.
 * Changes nothing. The error gives the fix. */
bool store_check(struct store *store, struct progress *progress, struct error *err);

/* A missing object is ERROR_NOT_FOUND. A missing bucket is ERROR_INVALID, never NOT_FOUND. */
bool store_head(struct store *store, const char *key, struct progress *progress,
                struct store_object *ret_object, struct error *err);

struct store_range {
    int64_t offset;
    int64_t len;
    const char *etag; /* if not NULL, any other version gives ERROR_CONFLICT */
};

/* Reads a range, or for NULL the whole object, all from one version. A whole object is checked
 * against the store's checksum where there is one (ERROR_CORRUPT). `ret_object` may be NULL, here
 * and below. */
bool store_get(struct store *store, const char *key, const struct store_range *range,
               const struct store_sink *sink, struct progress *progress,
               struct store_object *ret_object, struct error *err);

/* Checks `copy`, which was fetched in ranges, against a checksum that their CRCs cannot be joined
 * to: a hash, or one made from other parts (ERROR_CORRUPT). Without one it reads nothing. */
bool store_verify(struct store *store, const char *key, const struct store_object *object,
                  const struct store_source *copy, struct progress *progress, struct error *err);

/* What a write sent. Its CRC-32C went with it, for the store to check. */
struct store_receipt {
    struct store_object object;
    uint32_t crc32c;
    bool was_repeated; /* by store_put; the store may yet carry out a try that was given up */
};

/* Writes bytes 0 to `size` of the source in one request: for at most store_part_size bytes. */
bool store_put(struct store *store, const char *key, const struct store_source *source,
               int64_t size, const struct store_condition *condition, struct progress *progress,
               struct store_receipt *ret_receipt, struct error *err);

enum { STORE_MAX_PARTS = 10000 };

/* The size of every part but the last, for an object of `size` bytes. */
int64_t store_part_size(int64_t size);

/* An upload in parts, which is invisible until it is completed. */
struct store_upload;

bool store_upload_begin(struct store *store, const char *key, struct progress *progress,
                        struct store_upload **ret_upload, struct error *err);

/* Sends `len` bytes from `offset` of the source, which is also their place in the object. Parts
 * count from 1 without gaps, and may be sent in any order, from several threads. */
bool store_upload_part(struct store_upload *upload, int number, const struct store_source *source,
                       int64_t offset, int64_t len, struct progress *progress, struct error *err);

/* A part whose bytes the store is believed to have, in the version `base` of the object `from`. */
struct store_part_copy {
    const char *from;
    const struct store_object *base;
    int64_t from_offset;

    /* The part as store_upload_part would send it, and its checksum. */
    const struct store_source *source;
    int64_t offset;
    int64_t len;
    uint32_t crc32c;
};

/* The text of the ERROR_CORRUPT for a part that proves to have other bytes. */
#define STORE_COPY_DIFFERS "the stored file that it was copied from is damaged, or has changed"

/* False once the store is known to copy no parts. A folder does if its files can share blocks. */
bool store_copies_parts(struct store *store);

/* Has `store`, in which the upload was begun, copy a part. The upload's first call must be one of
 * these, and must end before any other begins. It gives up after a few tries. Unless it sets
 * *ret_is_checked, the part may have other bytes: see transfer_patch.h. */
bool store_upload_copy_part(struct store *store, struct store_upload *upload, int number,
                            const struct store_part_copy *part, struct progress *progress,
                            bool *ret_is_checked, struct error *err);

bool store_upload_complete(struct store_upload *upload, struct progress *progress,
                           struct store_receipt *ret_receipt, struct error *err);

/* Aborts an upload that was not completed, with one short try. */
void store_upload_free(struct store_upload *upload);
DEFINE_FREEP(struct store_upload, store_upload_free)

/* Aborts the unfinished uploads of dead writers below the root. `keys` are the likely ones, for
 * stores that cannot list uploads by prefix. Only the root's one writer may call this. */
bool store_abort_uploads(struct store *store, const struct strv *keys, struct progress *progress,
                         struct error *err);

/* Copies inside the store, at any size. ERROR_CONFLICT if `from` is not the version `source`. In a
 * folder, a copy from or to a private key may be a hard link, so that an edit in place changes the
 * content and the ETag of both. Any copy there has the mode of its source. */
bool store_copy(struct store *store, const char *from, const struct store_object *source,
                const char *to, struct progress *progress, struct store_object *ret_object,
                struct error *err);

/* Missing keys are no error. */
bool store_delete(struct store *store, const struct strv *keys, struct progress *progress,
                  struct error *err);

typedef bool store_visitor(const char *key, const struct store_object *object, void *arg,
                           struct error *err);

/* Visits every object whose key starts with `prefix`, in no particular order. Keys come as the
 * store has them, so they may end in "/" or hold "..". A missing folder root is empty. */
bool store_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                struct progress *progress, struct error *err);

enum { STORE_KEYS_PER_MARK = 980 }; /* a little less than a page, so that the pages overlap */

/* The same, but asks for many pages at once. `marks` are every STORE_KEYS_PER_MARK-th key of an
 * earlier listing, in its order. Wrong or old marks cost time, and never change the result. */
bool store_list_again(struct store *store, const char *prefix, const struct strv *marks,
                      store_visitor *visit, void *arg, struct progress *progress,
                      struct error *err);

/* Small objects, whole, in memory. A read appends to `out`. */
bool store_read(struct store *store, const char *key, size_t limit, struct buf *out,
                struct progress *progress, struct store_object *ret_object, struct error *err);
bool store_write(struct store *store, const char *key, const void *data, size_t len,
                 const struct store_condition *condition, struct progress *progress,
                 struct store_object *ret_object, struct error *err);
