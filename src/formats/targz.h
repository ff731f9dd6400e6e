/* targz: packs folders into .tar.gz streams, and unpacks them. Names are bytes, in no particular
 * encoding. */
#pragma once

#include <stdint.h>

#include "base/strv.h"
#include "formats/gzip.h"

struct targz_packer;
typedef bool targz_more(struct targz_packer *packer, void *arg, struct error *err);

/* Writes the content of `dir` to `sink` as a GNU tar in one gzip member, with names relative to
 * `dir`, and owned by root. It keeps links, hard links, modes, mtimes and empty folders.
 *
 * A missing `dir` is empty. What vanishes meanwhile is passed over, as are sockets, FIFOs and
 * devices. A file that shrinks while it is read is added again, so the last entry is the true one.
 * Before the archive ends, `more` may add to it with targz_merge. It may be NULL. */
bool targz_pack(const char *dir, targz_more *more, gzip_sink *sink, void *arg, struct error *err);

/* Adds the entries of an archive from targz_pack, which `fd` reads, except where the name is taken.
 * Unless it is taken by the same content, the name is added to `clashes`. */
bool targz_merge(struct targz_packer *packer, int fd, struct strv *clashes, struct error *err);

enum { TARGZ_MAX_ENTRIES = 1000000 };

/* Extracts the .tar.gz or plain tar that `fd` reads into `dir`, which is created. Files there are
 * replaced. All is made writable by its owner; owners, set-ID bits and special files are dropped.
 *
 * Nothing is written outside `dir` or through a link. ERROR_INVALID refuses an absolute name, "..",
 * more than TARGZ_MAX_ENTRIES entries, or a depth over TREE_MAX_DEPTH. A file larger than the free
 * space is refused before it is written. Damage is ERROR_CORRUPT. A failure may leave a part. */
bool targz_unpack(int fd, const char *dir, struct error *err);
