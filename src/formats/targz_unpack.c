/* libarchive only parses here. Its own extraction changes the working directory and the umask,
 * which other threads share, and its gzip filter does not verify the checksum. */
#include "formats/targz.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/utf8.h"

struct unpacker {
    int root;
    struct archive *tar;
    struct gzip_reader *gzip;

    bool read_failed;
    struct error err; /* why, for libarchive has no way to carry it */
};

static void unpacker_done(struct unpacker *unpacker)
{
    archive_read_free(unpacker->tar);
    gzip_reader_free(unpacker->gzip);
    fd_close(&unpacker->root);
}

static la_ssize_t give_tar(struct archive *tar, void *arg, const void **data)
{
    (void)tar;
    struct unpacker *unpacker = arg;
    size_t len = 0;
    unpacker->read_failed =
        unpacker->read_failed || !gzip_read(unpacker->gzip, data, &len, &unpacker->err);
    return unpacker->read_failed ? -1 : (la_ssize_t)len;
}

/* A warning is only that a name is not ASCII. */
static bool tar_ok(const struct unpacker *unpacker, int result, struct error *err)
{
    if (unpacker->read_failed) {
        *err = unpacker->err;
        return false;
    }
    return (result >= ARCHIVE_WARN && result != ARCHIVE_RETRY) ||
           error_set(err, ERROR_CORRUPT, "not a whole .tar.gz or tar archive: %s",
                     archive_error_string(unpacker->tar) ?: "it ends early");
}

/* Where an entry goes. */
struct place {
    char *path;
    int dir;
    const char *name; /* in `dir`; NULL for the root itself */
};

static void place_done(struct place *place)
{
    free(place->path);
    fd_close(&place->dir);
}

static bool place_find(struct place *place, int root, const char *name, struct error *err)
{
    SCOPED(freep) char *rooted = xasprintf("/%s", name);
    SCOPED(freep) char *tidy = path_absolute(rooted); /* keeps ".." */
    place->path = xstrdup(tidy + 1);
    if (name[0] == '/' || (*place->path && !path_is_confined(place->path))) {
        return error_set(err, ERROR_INVALID,
                         "it leads out of the folder; make the archive with relative names");
    }
    if (!*place->path) {
        return true;
    }
    int depth = 1;
    for (const char *c = place->path; *c; c++) {
        depth += *c == '/';
    }
    if (depth > TREE_MAX_DEPTH) {
        return error_set(err, ERROR_INVALID, "it is more than %d folders deep", TREE_MAX_DEPTH);
    }
    if (!fs_open_parent(root, place->path, true, &place->dir, err)) {
        return errno == ENOTDIR || errno == ELOOP
                   ? error_set(err, ERROR_INVALID, "it leads through a link or a file")
                   : false;
    }
    place->name = path_base(place->path);
    return true;
}

static bool has_room(int dir, int64_t size, struct error *err)
{
    struct statvfs disk;
    if (fstatvfs(dir, &disk) < 0 || disk.f_blocks == 0) {
        return true;
    }
    int64_t room = (int64_t)(disk.f_bavail * disk.f_frsize);
    return size <= room || error_errno(err, ENOSPC, "it needs %s, and %s is free",
                                       units_size(size).text, units_size(room).text);
}

static bool copy_content(struct unpacker *unpacker, int fd, struct error *err)
{
    for (;;) {
        const void *data;
        size_t len;
        la_int64_t offset;
        int result = archive_read_data_block(unpacker->tar, &data, &len, &offset);
        if (result == ARCHIVE_EOF) {
            return true;
        }
        if (!tar_ok(unpacker, result, err) || !fd_pwrite_all(fd, data, len, offset, err)) {
            return false;
        }
    }
}

static bool make_file(struct unpacker *unpacker, struct archive_entry *header,
                      const struct place *place, struct error *err)
{
    int64_t size = archive_entry_size(header);
    if (!has_room(place->dir, size, err)) {
        return false;
    }
    mode_t mode = (archive_entry_perm(header) & 0777) | S_IRUSR | S_IWUSR;
    SCOPED(fd_close)
    int fd = openat(place->dir, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0) {
        return error_errno(err, errno, "create");
    }
    if (!copy_content(unpacker, fd, err)) {
        return false;
    }
    if (ftruncate(fd, size) < 0) { /* a sparse file may end in a hole */
        return error_errno(err, errno, "write");
    }
    struct timespec mtime = {archive_entry_mtime(header), archive_entry_mtime_nsec(header)};
    futimens(fd, (struct timespec[]){mtime, mtime});
    return close(TAKE_FD(fd)) == 0 || error_errno(err, errno, "write");
}

static bool make_hard_link(int root, const char *first_name, const struct place *place,
                           struct error *err)
{
    SCOPED(place_done) struct place first = {.dir = -1};
    if (!place_find(&first, root, first_name, err)) {
        return error_wrap(err, "the file that it links to");
    }
    if (str_eq(first.path, place->path)) {
        return true; /* GNU tar's way with a file that was named twice */
    }
    unlinkat(place->dir, place->name, 0);
    return linkat(first.dir, first.name ?: "", place->dir, place->name, 0) == 0 ||
           error_errno(err, errno, "link");
}

static bool extract(struct unpacker *unpacker, struct archive_entry *header, const char *name,
                    struct error *err)
{
    SCOPED(place_done) struct place place = {.dir = -1};
    if (!place_find(&place, unpacker->root, name, err)) {
        return false;
    }
    if (!place.name) {
        return archive_entry_filetype(header) == AE_IFDIR ||
               error_set(err, ERROR_INVALID, "it has no name");
    }
    if (archive_entry_hardlink(header)) {
        return make_hard_link(unpacker->root, archive_entry_hardlink(header), &place, err);
    }
    unlinkat(place.dir, place.name, 0);
    switch (archive_entry_filetype(header)) {
    case AE_IFREG:
        return make_file(unpacker, header, &place, err);
    case AE_IFDIR:
        return mkdirat(place.dir, place.name, (archive_entry_perm(header) & 0777) | S_IRWXU) == 0 ||
               errno == EEXIST || error_errno(err, errno, "create");
    case AE_IFLNK:
        return symlinkat(archive_entry_symlink(header) ?: "", place.dir, place.name) == 0 ||
               error_errno(err, errno, "create");
    default:
        return true;
    }
}

static bool extract_all(struct unpacker *unpacker, struct error *err)
{
    struct archive_entry *header;
    for (int count = 0, result;
         (result = archive_read_next_header(unpacker->tar, &header)) != ARCHIVE_EOF; count++) {
        if (!tar_ok(unpacker, result, err)) {
            return false;
        }
        if (count == TARGZ_MAX_ENTRIES) {
            return error_set(err, ERROR_INVALID, "the archive has more than %d entries",
                             TARGZ_MAX_ENTRIES);
        }
        SCOPED(freep) char *name = xstrdup(archive_entry_pathname(header) ?: "");
        if (!extract(unpacker, header, name, err)) {
            SCOPED(freep) char *printable = utf8_printable(name);
            return error_wrap(err, "extract '%s'", printable);
        }
    }
    return true;
}

/* The checksum comes after the tar's own end. */
static bool read_to_end(struct unpacker *unpacker, struct error *err)
{
    const void *data;
    while (give_tar(unpacker->tar, unpacker, &data) > 0) {
    }
    return tar_ok(unpacker, ARCHIVE_OK, err);
}

bool targz_unpack(int fd, const char *dir, struct error *err)
{
    if (!fs_mkdirs(dir, 0777, err)) {
        return false;
    }
    int root = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        return error_errno(err, errno, "open %s", dir);
    }
    SCOPED(unpacker_done)
    struct unpacker unpacker = {
        .root = root,
        .tar = mem_checked(archive_read_new()),
        .gzip = gzip_reader_new(fd),
    };
    archive_read_support_format_tar(unpacker.tar);
    return tar_ok(&unpacker, archive_read_open(unpacker.tar, &unpacker, NULL, give_tar, NULL),
                  err) &&
           extract_all(&unpacker, err) && read_to_end(&unpacker, err);
}
