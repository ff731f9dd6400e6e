/* input_bucket: opens a bucket from which a job's input is read.
 *
 * A bucket of the embedded store may be a folder of the user's, such as a Hugging Face cache, whose
 * files are symbolic links. For an input, what such a link leads to is an object, as it would be
 * after `aws s3 sync`. A link that leaves the bucket is never followed. */
#pragma once

#include "store/store.h"

/* The store can only list, describe and read objects. */
bool input_bucket_open(const char *name, struct store **ret_store, struct error *err);
