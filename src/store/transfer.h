/* transfer: moves large objects and whole trees, on several threads and in bounded memory. Calls
 * block. Bytes are counted in `progress` as they move. */
#pragma once

#include "store/store.h"
#include "sys/thread.h"

/* An object up to this size is fetched in one request. */
enum { TRANSFER_RANGE_BYTES = 16 << 20 };

enum transfer_class {
    TRANSFER_TINY,  /* its time goes on the round trip, and it fills no buffer */
    TRANSFER_SMALL, /* one request */
    TRANSFER_LARGE, /* several, side by side */
    TRANSFER_CLASSES,
};

enum transfer_class transfer_class_of(int64_t size);

/* Work on many objects, or on many ranges or parts of one. */
struct transfer_batch {
    const struct store *store; /* whose distance decides how many go at once; may be NULL */
    size_t count;
    thread_item *work; /* makes blocking calls to the store, and may run a batch of its own */
    void *arg;

    /* The bytes that an item moves, or a guess: from `size_of`, or if that is NULL `item_bytes`. */
    int64_t (*size_of)(size_t index, void *arg);
    int64_t item_bytes;
};

/* Starts the items in order, on as many threads as it takes to keep the store busy: hundreds for
 * tiny items far away, and a few for large ones. All batches share the process's connections, by
 * the priority in each call's `progress`. After a failure no further item starts, and the first
 * error is returned. */
bool transfer_each(const struct transfer_batch *batch, struct error *err);

/* One part of an upload. All but the last need 5 MiB. */
struct transfer_part {
    int64_t offset; /* in the new object, and in the source */
    int64_t len;
    const void *origin; /* NULL if the part is sent; else whatever `copy` needs to find it */
    int64_t origin_offset;
};

struct transfer_plan {
    /* The parts, in order. If NULL, `size` is cut into parts of `part_bytes`, which are all sent.
     */
    const struct transfer_part *parts;
    size_t count;
    int64_t size;
    int64_t part_bytes;

    const struct store_source *source; /* several threads read it at once */

    /* Has the store copy a part that has an origin. */
    bool (*copy)(struct store_upload *upload, int number, const struct transfer_part *part,
                 void *arg, struct progress *progress, struct error *err);
    /* If given, it is told of each part that the store has, on that part's thread. */
    void (*on_stored)(const struct transfer_part *part, void *arg);

    /* For an object that is still being made, these two take the place of the parts. `await` waits
     * for one, and is false if it will not come. After `on_failed` it must wait no more. */
    bool (*await)(size_t index, struct transfer_part *ret_part, void *arg);
    void (*on_failed)(void *arg);
    void *arg;
};

/* Gives an upload its parts, side by side. The caller begins and completes it. */
bool transfer_parts(struct store_upload *upload, const struct transfer_plan *plan,
                    struct progress *progress, struct error *err);

/* Writes the version `object` of `key` to the same offsets of `fd`; any other version gives
 * ERROR_CONFLICT. The bytes are checked against the store's checksum where there is one
 * (ERROR_CORRUPT). That may mean reading them back, so open `fd` O_RDWR; a CRC in `object` spares
 * it. Adds nothing to the total in `progress`. `ret_crc32c` may be NULL. */
bool transfer_fetch(struct store *store, const char *key, const struct store_object *object, int fd,
                    struct progress *progress, uint32_t *ret_crc32c, struct error *err);

/* Is told of a download's progress, on several threads at once. */
struct transfer_watcher {
    void (*on_bytes)(void *arg, const void *data, size_t len, int64_t offset); /* each once */
    void (*on_check)(void *arg); /* some bytes have been read back */
    void *arg;
};

/* As transfer_fetch. `watcher` may be NULL. */
bool transfer_fetch_watched(struct store *store, const char *key, const struct store_object *object,
                            int fd, const struct transfer_watcher *watcher,
                            struct progress *progress, uint32_t *ret_crc32c, struct error *err);

/* An object on its way through a pipe, whose size bounds how far ahead the download gets. */
struct transfer_stream;

/* `key` must outlive the stream. */
bool transfer_stream_start(struct store *store, const char *key, struct progress *progress,
                           struct transfer_stream **ret_stream, struct error *err);
int transfer_stream_fd(const struct transfer_stream *stream);

/* Frees it. Unless `read_ok`, `err` holds the reader's error, which gives way to its cause if that
 * is the download. Cancel `progress` first so as not to wait for a store in trouble. */
bool transfer_stream_end(struct transfer_stream *stream, bool read_ok, struct error *err);

/* Unpacks the .tar.gz at `uri` into `dir` as it arrives, and adds its size to the total. */
bool transfer_unpack(const char *uri, const char *dir, struct progress *progress,
                     struct error *err);

/* Writes `size` bytes of `source`, which several threads may read at once, as the object `key`.
 * Adds nothing to the total in `progress`. `ret_receipt` may be NULL. */
bool transfer_send(struct store *store, const char *key, const struct store_source *source,
                   int64_t size, struct progress *progress, struct store_receipt *ret_receipt,
                   struct error *err);

/* The source that reads the descriptor *fd. */
struct store_source transfer_file_source(const int *fd);

/* Downloads every object whose key starts with `prefix` into `dir`, which is created, and adds
 * their size to the total in `progress`. This is SageMaker's S3Prefix: for "data/train",
 *
 *     data/train/a/b.csv  becomes  a/b.csv
 *     data/train.csv      becomes  train.csv
 *     data/train-2/c.csv  becomes  train-2/c.csv
 *
 * Folder markers become folders, and Spotter's own records are left out. Files already in `dir`
 * are replaced. Nothing there is ERROR_NOT_FOUND. A key that would leave `dir`, or that needs the
 * same name as another, is ERROR_INVALID. */
bool transfer_fetch_prefix(struct store *store, const char *prefix, const char *dir,
                           struct progress *progress, struct error *err);

/* The place that such a download gives to `key`, or NULL if it leaves the key out. */
char *transfer_path_of(const char *key, const char *prefix);

/* Takes a part in the download of a tree. Each function gets `arg`. A `path` is below the folder.
 */
struct transfer_helper {
    /* Visits the objects that are wanted, in place of a listing of the prefix. */
    bool (*list)(store_visitor *visit, void *visit_arg, void *arg, struct error *err);
    bool may_be_empty;
    bool has_exact_names; /* an object's path is what follows the prefix in its key */

    /* Whether the folder holds that object already. */
    bool (*has)(const char *key, const struct store_object *object, const char *path, void *arg);
    /* Follows the listing, which leaves `bytes` to fetch. It must remove all else from the folder.
     */
    bool (*clear)(int64_t bytes, void *arg, struct error *err);
    /* Fills the new file `fd`, in place of transfer_fetch. Several threads call it at once. */
    bool (*fill)(const char *key, const struct store_object *object, const char *path, int fd,
                 void *arg, struct error *err);
    void *arg;
};

/* As transfer_fetch_prefix. `helper` may be NULL. */
bool transfer_fetch_helped(struct store *store, const char *prefix, const char *dir,
                           const struct transfer_helper *helper, struct progress *progress,
                           struct error *err);

/* The same for an input channel's URI. A local one names exactly one folder or file. */
bool transfer_fetch_tree(const char *uri, const char *dir, struct progress *progress,
                         struct error *err);

/* Fails as transfer_fetch_tree would if nothing is there or it may not be listed, but quickly. */
bool transfer_check_input(const char *uri, struct progress *progress, struct error *err);
