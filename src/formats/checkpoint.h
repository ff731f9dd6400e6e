/* checkpoint: tells whether a file was written to its end, as far as its format can show.
 *
 * Formats are known by content, never by name. The check is for files cut short by a dying writer:
 * it does not verify the bytes in between. A whole file is never TORN, and a cut one never WHOLE,
 * unless what is left is itself a whole file: the first line of JSON Lines, or the first tensor of
 * a .distcp file, which is a run of zips. */
#pragma once

#include <stdint.h>

enum checkpoint_verdict { CHECKPOINT_UNKNOWN, CHECKPOINT_WHOLE, CHECKPOINT_TORN };

/* Judges the first `size` bytes of `fd`, with pread only and in a fixed amount of memory. JSON is
 * read to its end, other formats only in part. UNKNOWN is the answer for an empty file, for one too
 * short to recognise, and for one that cannot be read.
 *
 * Unless UNKNOWN, *ret_format is a constant for people to read: "zip", "safetensors", "HDF5",
 * "JSON", "npy" or "pickle". `ret_format` may be NULL. */
enum checkpoint_verdict checkpoint_check(int fd, int64_t size, const char **ret_format);
