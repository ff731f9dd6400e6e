/* s3: the store whose root is a prefix in an S3 bucket. docs/s3.md lists its settings. */
#pragma once

#include "base/uri.h"
#include "store/store.h"

struct store *s3_open(const struct uri *uri);

/* Reads `copy`, which was fetched in ranges, and checks it against a checksum that ranges cannot be
 * joined to: a hash, or one made of other parts. Succeeds if the object has none. */
bool s3_verify(struct store *store, const char *key, const struct store_object *object,
               const struct store_source *copy, struct progress *progress, struct error *err);
