/* fast_file_mode: shows a channel on S3 as a folder at once, and fetches what the script reads.
 *
 * The agent serves the folder through FUSE, on threads, so the server is never among the processes
 * that are killed with the job. Where the job cannot mount, the channel is downloaded first. */
#pragma once

#include "host/input/input_mode.h"

extern const struct input_mode fast_file_mode;

/* The folder for fuse_mount_all, or NULL if no channel of the attempt is served on demand. */
char *fast_file_mode_sockets(const struct attempt *attempt);
