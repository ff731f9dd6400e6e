/* label: keeps a short text with one version of a file, in the extended attribute user.spotter.
 *
 * The attribute is a line with the format's version and the file's ETag, and then the text. It
 * appears, moves and goes with its file, and no longer counts once the file has been changed. */
#pragma once

#include "base/error.h"

/* With its first line, this fits into the one block that ext4 has for a file's attributes. */
enum { LABEL_MAX_BYTES = 3800 };

/* A file system without extended attributes drops the text, and the first time that is logged. */
bool label_write(int fd, const char *etag, const char *text, struct error *err);

/* Gives NULL if the version `etag` has no label. */
bool label_read(int fd, const char *etag, char **ret_text, struct error *err);
