#include "store/input_bucket.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "store/draft.h"
#include "store/driver.h"

enum { LINKED_FOLDERS_MAX_DEPTH = 8 };

struct input_bucket {
    struct store store; /* its folder is a path without links */
    struct store *plain;
};

static struct store *plain_of(const struct store *store)
{
    return ((const struct input_bucket *)store)->plain;
}

/* The key of the file or folder that `key` leads to, or NULL if the bucket has none. */
static char *follow(const struct store *store, const char *key)
{
    SCOPED(freep) char *path = path_join(store->folder, key);
    SCOPED(freep) char *real = realpath(path, NULL);
    return xstrdup(real ? path_below(real, store->folder) : NULL);
}

static void input_free(struct store *store)
{
    store_free(plain_of(store));
    free(store);
}

static bool input_key_valid(const struct store *store, const char *key, struct error *err)
{
    return store_key_valid(plain_of(store), key, err);
}

static bool input_head(struct store *store, const char *key, struct progress *progress,
                       struct store_object *ret_object, struct error *err)
{
    SCOPED(freep) char *real = follow(store, key);
    return store_head(plain_of(store), real ?: key, progress, ret_object, err);
}

static bool input_get(struct store *store, const char *key, const struct store_range *range,
                      const struct store_sink *sink, struct progress *progress,
                      struct store_object *ret_object, struct error *err)
{
    SCOPED(freep) char *real = follow(store, key);
    return store_get(plain_of(store), real ?: key, range, sink, progress, ret_object, err);
}

struct listing {
    struct store *store;
    const char *prefix;
    store_visitor *visit;
    void *arg;
    struct progress *progress;
    char *left_out; /* the first link that leaves the bucket */
};

struct walk {
    struct listing *listing;
    const char *key;   /* by which the folder was reached */
    const char *real;  /* its own key */
    int links_crossed; /* on the way there */
};

static bool visit_entry(struct tree_entry *entry, void *arg, struct error *err);

static bool walk_folder(struct walk *walk, struct error *err)
{
    SCOPED(freep) char *path = path_join(walk->listing->store->folder, walk->real);
    return tree_walk(path, visit_entry, NULL, walk, err) || err->kind == ERROR_NOT_FOUND;
}

/* Visits the objects that the plain listing lacks, because a link is on the way to them. */
static bool visit_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct walk *walk = arg;
    struct listing *listing = walk->listing;
    SCOPED(freep) char *key = path_join(walk->key, entry->path);
    bool matches = str_starts(key, listing->prefix);
    bool is_link = S_ISLNK(entry->st.st_mode);
    entry->skip = !matches && !path_below(listing->prefix, key);
    progress_touch(listing->progress);
    if (entry->skip || S_ISDIR(entry->st.st_mode) || (!is_link && walk->links_crossed == 0)) {
        return progress_check(listing->progress, err);
    }
    SCOPED(freep) char *own = path_join(walk->real, entry->path);
    SCOPED(freep) char *path = path_join(listing->store->folder, own);
    SCOPED(freep) char *real = follow(listing->store, own);
    struct stat st;
    if (stat(path, &st) < 0) {
        return true;
    }
    if (!real) {
        listing->left_out = listing->left_out ?: utf8_printable(path);
        return true;
    }
    if (S_ISDIR(st.st_mode)) {
        bool is_circular =
            !*real || path_below(own, real) || walk->links_crossed == LINKED_FOLDERS_MAX_DEPTH;
        return is_circular ||
               walk_folder(&(struct walk){listing, key, real, walk->links_crossed + 1}, err);
    }
    struct store_object object = draft_describe(&st);
    return !matches || !S_ISREG(st.st_mode) || listing->visit(key, &object, listing->arg, err);
}

static bool input_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                       struct progress *progress, struct error *err)
{
    struct listing listing = {store, prefix, visit, arg, progress, NULL};
    bool ok = store_list(plain_of(store), prefix, visit, arg, progress, err) &&
              walk_folder(&(struct walk){&listing, "", "", 0}, err);
    if (listing.left_out) {
        log_warning("links that lead out of %s, such as %s, are no part of the input; make a "
                    "folder that holds their targets the bucket, or name a local path",
                    store->location, listing.left_out);
    }
    free(listing.left_out);
    return ok;
}

static const struct store_driver driver = {
    .free = input_free,
    .key_valid = input_key_valid,
    .head = input_head,
    .get = input_get,
    .list = input_list,
};

bool input_bucket_open(const char *name, struct store **ret_store, struct error *err)
{
    SCOPED(freep) char *root = xasprintf("s3://%s", name);
    struct store *plain;
    if (!store_open(root, &plain, err)) {
        return false;
    }
    if (!plain->folder) {
        *ret_store = plain;
        return true;
    }
    struct input_bucket *bucket = xmalloc(sizeof(*bucket));
    bucket->store =
        (struct store){&driver, xstrdup(plain->location), .folder = fs_resolve(plain->folder)};
    bucket->plain = plain;
    *ret_store = &bucket->store;
    return true;
}
