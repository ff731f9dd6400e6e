/* fuse_server: shows an object_tree as a read-only file system, on threads of its own.
 *
 * The tree never changes, so the kernel is told to keep all names, attributes and pages for as long
 * as it likes, and not to ask when a file is opened. A file that it holds is read without us. */
#pragma once

#include "host/fastfile/object_reader.h"

struct fuse_server;

/* Serves the mount that will be handed to `listener` (sys/fuse_mount.h), which it takes. */
struct fuse_server *fuse_server_start(int listener, const struct object_tree *tree,
                                      struct object_reader *reader);

/* Takes no more requests. The reader must then answer the reads that it holds, before the server
 * is freed. */
void fuse_server_stop(struct fuse_server *server);
void fuse_server_free(struct fuse_server *server);
