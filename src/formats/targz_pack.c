#include "formats/targz.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "formats/crc.h"
#include "formats/targz_reader.h"

enum { CHUNK_BYTES = 128 * 1024, TRIES_PER_FILE = 3 };

struct targz_packer {
    const char *dir;
    struct archive *tar;
    struct archive_entry *header; /* the last from the folder */
    struct gzip_writer *gzip;
    struct map first_names; /* of the files with several, by device and inode */
    char *chunk;
    bool merging;
    struct map prints; /* then, for each name, a text that stands for what has it */

    bool stopped;     /* no more output is wanted */
    struct error err; /* why, for libarchive has no way to carry it */
};

static void packer_done(struct targz_packer *packer)
{
    packer->stopped = true;
    archive_write_free(packer->tar);
    archive_entry_free(packer->header);
    gzip_writer_free(packer->gzip);
    map_done_with(&packer->first_names, free);
    map_done_with(&packer->prints, free);
    free(packer->chunk);
}

#define FOLDER_PRINT "folder"

/* `crc` is that of a file's content. A hard link has the print of its first name in `prints`. */
static char *print_of(struct archive_entry *header, uint64_t crc, const struct map *prints)
{
    if (archive_entry_hardlink(header)) {
        return xstrdup(map_get(prints, archive_entry_hardlink(header)) ?: "");
    }
    if (archive_entry_filetype(header) == AE_IFLNK) {
        return xasprintf("link %s", archive_entry_symlink(header) ?: "");
    }
    return archive_entry_filetype(header) == AE_IFDIR
               ? xstrdup(FOLDER_PRINT)
               : xasprintf("%" PRIx64 " %" PRIx64, (uint64_t)archive_entry_size(header), crc);
}

static void note(struct map *prints, const char *name, struct archive_entry *header, uint64_t crc)
{
    free(map_put(prints, name, print_of(header, crc, prints)));
}

static la_ssize_t take_tar(struct archive *tar, void *arg, const void *data, size_t len)
{
    (void)tar;
    struct targz_packer *packer = arg;
    packer->stopped = packer->stopped || !gzip_write(packer->gzip, data, len, &packer->err);
    return packer->stopped ? -1 : (la_ssize_t)len;
}

static bool tar_ok(const struct targz_packer *packer, la_ssize_t result, struct error *err)
{
    if (packer->stopped) {
        *err = packer->err;
        return false;
    }
    return result >= ARCHIVE_WARN ||
           error_set(err, ERROR_SYSTEM, "pack %s: %s", packer->dir,
                     archive_error_string(packer->tar) ?: "libarchive failed");
}

static bool read_failed(const struct targz_packer *packer, const struct tree_entry *entry, int code,
                        struct error *err)
{
    SCOPED(freep) char *path = utf8_printable(entry->path);
    return error_errno(err, code, "read %s/%s", packer->dir, path);
}

/* `target` is that of a symbolic link, or for a file its first name, or NULL. */
static bool add_header(struct targz_packer *packer, const struct tree_entry *entry,
                       const char *target, struct error *err)
{
    struct archive_entry *header = archive_entry_clear(packer->header);
    archive_entry_copy_pathname(header, entry->path);
    archive_entry_set_mode(header, entry->st.st_mode);
    archive_entry_set_mtime(header, MAX(entry->st.st_mtim.tv_sec, 0), 0);
    archive_entry_set_size(header, S_ISREG(entry->st.st_mode) && !target ? entry->st.st_size : 0);
    if (S_ISLNK(entry->st.st_mode)) {
        archive_entry_copy_symlink(header, target);
    } else if (target) {
        archive_entry_copy_hardlink(header, target);
    }
    if (packer->merging) {
        note(&packer->prints, entry->path, header, 0);
    }
    return tar_ok(packer, archive_write_header(packer->tar, header), err);
}

/* libarchive makes up for missing bytes with zeros. */
static bool add_content(struct targz_packer *packer, struct tree_entry *entry, int fd,
                        bool *ret_whole, struct error *err)
{
    if (fstat(fd, &entry->st) < 0) {
        return read_failed(packer, entry, errno, err);
    }
    if (!add_header(packer, entry, NULL, err)) {
        return false;
    }
    int64_t size = S_ISREG(entry->st.st_mode) ? entry->st.st_size : 0;
    int64_t done = 0;
    uint64_t crc = 0;
    for (ssize_t n = 1; n > 0 && done < size; done += n) {
        size_t want = (size_t)MIN(size - done, CHUNK_BYTES);
        n = TEMP_FAILURE_RETRY(pread(fd, packer->chunk, want, done));
        if (n < 0) {
            return read_failed(packer, entry, errno, err);
        }
        if (!tar_ok(packer, archive_write_data(packer->tar, packer->chunk, (size_t)n), err)) {
            return false;
        }
        crc = crc_add(packer->merging ? CRC_64NVME : CRC_NONE, crc, packer->chunk, (size_t)n);
    }
    if (packer->merging) {
        note(&packer->prints, entry->path, packer->header, crc);
    }
    *ret_whole = done == size;
    return true;
}

static char *identity_of(const struct stat *st)
{
    return xasprintf("%jx:%jx", (uintmax_t)st->st_dev, (uintmax_t)st->st_ino);
}

static bool add_file(struct targz_packer *packer, struct tree_entry *entry, struct error *err)
{
    SCOPED(freep) char *identity = entry->st.st_nlink > 1 ? identity_of(&entry->st) : NULL;
    const char *first_name = identity ? map_get(&packer->first_names, identity) : NULL;
    if (first_name) {
        return add_header(packer, entry, first_name, err);
    }
    SCOPED(fd_close)
    int fd = openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == EWOULDBLOCK) { /* somebody's lease, which the kernel is now breaking */
        fd = openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    }
    if (fd < 0) {
        return errno == ENOENT || read_failed(packer, entry, errno, err);
    }
    if (identity) {
        map_put(&packer->first_names, identity, xstrdup(entry->path));
    }
    bool whole = false;
    for (int tries = 0; !whole && tries < TRIES_PER_FILE; tries++) {
        if (!add_content(packer, entry, fd, &whole, err)) {
            return false;
        }
    }
    if (!whole) {
        SCOPED(freep) char *path = utf8_printable(entry->path);
        log_warning("%s/%s kept shrinking while it was packed, so its copy ends in zeros",
                    packer->dir, path);
    }
    return true;
}

static bool add_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    struct targz_packer *packer = arg;
    if (S_ISREG(entry->st.st_mode)) {
        return add_file(packer, entry, err);
    }
    if (S_ISLNK(entry->st.st_mode)) {
        SCOPED(freep) char *target = fs_readlink(entry->dir, entry->name);
        return target ? add_header(packer, entry, target, err)
                      : errno == ENOENT || read_failed(packer, entry, errno, err);
    }
    return !S_ISDIR(entry->st.st_mode) || add_header(packer, entry, NULL, err);
}

/* One archive on its way into the packer's. */
struct merger {
    struct targz_packer *packer;
    struct map prints; /* of all its names */
    struct map added;  /* those that it has given to the packer */
    struct map clashes;
};

static bool pass_content(struct targz_packer *packer, struct targz_reader *reader, bool wanted,
                         uint64_t *crc, struct error *err)
{
    struct targz_block block;
    while (targz_reader_block(reader, &block, err)) {
        if (block.end) {
            return true;
        }
        *crc = crc_add(CRC_64NVME, *crc, block.data, block.len);
        if (wanted &&
            !tar_ok(packer, archive_write_data(packer->tar, block.data, block.len), err)) {
            break;
        }
    }
    return false;
}

static bool has_place(const struct merger *merger, const char *name, struct archive_entry *header)
{
    const struct map *taken = &merger->packer->prints;
    const char *first_name = archive_entry_hardlink(header);
    SCOPED(freep) char *parent = path_dir(name);
    return (!map_has(taken, name) || map_has(&merger->added, name)) &&
           (!strchr(name, '/') || str_eq(map_get(taken, parent), FOLDER_PRINT)) &&
           (!first_name ||
            str_eq(map_get(taken, first_name), map_get(&merger->prints, first_name)));
}

static bool merge_entry(struct targz_reader *reader, struct archive_entry *header, void *arg,
                        struct error *err)
{
    struct merger *merger = arg;
    struct targz_packer *packer = merger->packer;
    const char *given = archive_entry_pathname(header) ?: "";
    SCOPED(freep) char *name = xstrndup(given, strlen(given) - str_ends(given, "/"));
    bool wanted = has_place(merger, name, header);
    uint64_t crc = 0;
    if ((wanted && !tar_ok(packer, archive_write_header(packer->tar, header), err)) ||
        !pass_content(packer, reader, wanted, &crc, err)) {
        return false;
    }
    note(&merger->prints, name, header, crc);
    const char *print = map_get(&merger->prints, name);
    if (wanted) {
        free(map_put(&packer->prints, name, xstrdup(print)));
        map_put(&merger->added, name, NULL);
    } else if (!str_eq(map_get(&packer->prints, name), print)) {
        map_put(&merger->clashes, name, NULL);
    }
    return true;
}

bool targz_merge(struct targz_packer *packer, int fd, struct strv *clashes, struct error *err)
{
    struct merger merger = {.packer = packer};
    bool ok = targz_reader_each(fd, merge_entry, &merger, err);
    MAP_EACH(clash, &merger.clashes) {
        strv_add(clashes, clash->key);
    }
    strv_sort(clashes);
    map_done_with(&merger.prints, free);
    map_done(&merger.added);
    map_done(&merger.clashes);
    return ok;
}

bool targz_pack(const char *dir, targz_more *more, gzip_sink *sink, void *arg, struct error *err)
{
    SCOPED(packer_done)
    struct targz_packer packer = {
        .dir = dir,
        .tar = mem_checked(archive_write_new()),
        .header = mem_checked(archive_entry_new()),
        .gzip = gzip_writer_new(sink, arg),
        .chunk = xmalloc(CHUNK_BYTES),
        .merging = more != NULL,
    };
    /* Not pax, which wants to know the encoding of names. */
    archive_write_set_format_gnutar(packer.tar);
    archive_write_set_bytes_per_block(packer.tar, 0);
    bool missing = access(dir, F_OK) < 0 && errno == ENOENT;
    return tar_ok(&packer, archive_write_open(packer.tar, &packer, NULL, take_tar, NULL), err) &&
           (missing || tree_walk(dir, add_entry, NULL, &packer, err)) &&
           (!more || more(&packer, arg, err)) &&
           tar_ok(&packer, archive_write_close(packer.tar), err) && gzip_finish(packer.gzip, err);
}
