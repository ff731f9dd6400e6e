/* reuse: stores a file by having the store copy what it already has of it, from an earlier version
 * or from a file of another name. Only the rest is sent. */
#pragma once

#include "mirror/remote/records.h"
#include "mirror/upload/file_digest.h"
#include "mirror/upload/stored_files.h"

struct reuse_request {
    struct store *store;
    struct stored_files *stored;
    struct record_name origin; /* of side copies */
    const char *path;
    struct new_file file;
    struct file_digest *digest; /* of which nothing has been read */
};

enum reuse_outcome {
    REUSE_NOTHING, /* the file is new, and only samples of it have been read */
    REUSE_READ,    /* the digest has read the file, but it has to be sent all the same */
    REUSE_STORED,  /* the entry has its side copy and its checksum */
};

/* Fails only if the file cannot be read. Trouble with the store is left for a plain upload to
 * meet, or to get around. */
bool reuse_try(const struct reuse_request *request, struct entry *entry,
               enum reuse_outcome *ret_outcome, struct error *err);
