/* s3_key_listing: lists one page of a folder store's keys, in S3's order. It reads only the folders
 * that the page touches, in bounded memory.
 *
 * An empty folder is the key "folder/". A name that S3 cannot have, being too long or not UTF-8, is
 * left out. */
#pragma once

#include "base/vec.h"
#include "store/store.h"

struct s3_key_listing_query {
    const char *prefix;
    const char *delimiter; /* "" for none */
    const char *after;
    size_t limit;
};

struct s3_key {
    char *key;
    bool is_prefix; /* stands for all keys that start with it, and has no object */
    struct store_object object;
};

/* All zeros is an empty one. */
struct s3_key_listing {
    VEC(struct s3_key) entries;
    bool truncated;
};

void s3_key_listing_done(struct s3_key_listing *page);

bool s3_key_listing_list(const struct store *bucket, const struct s3_key_listing_query *query,
                         struct s3_key_listing *page, struct error *err);

/* The object that the key of an open folder is. */
bool s3_key_listing_describe_folder(int dir, struct store_object *ret_object, struct error *err);
