/* embedded: keeps s3:// URIs in a folder, in which each folder is a bucket. The server speaks S3
 * for it, and its jobs come here directly, so they do not depend on the server being up.
 *
 * Keys follow the rules of folder.h. As in S3, a bucket must exist before it is used. */
#pragma once

#include "base/uri.h"
#include "store/store.h"

/* The store below `uri`. ERROR_INVALID if its key cannot be a folder. */
bool embedded_open(const char *root, const struct uri *uri, struct store **ret_store,
                   struct error *err);

/* A whole bucket, as a folder store. */
struct store *embedded_bucket(const char *root, const char *name);

/* A missing bucket is ERROR_INVALID. */
bool embedded_bucket_exists(const struct store *bucket, struct error *err);
