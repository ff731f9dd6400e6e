/* s3: implements the store whose root is a prefix in an S3 bucket. docs/reference/s3.md lists its
 * settings. */
#pragma once

#include "base/uri.h"
#include "store/store.h"

struct store *s3_open(const struct uri *uri, const struct strv *env);
