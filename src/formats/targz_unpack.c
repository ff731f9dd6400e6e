/* libarchive only parses here. Its own extraction changes the working directory and the umask,
 * which other threads share. */
#include "formats/targz.h"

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
#include "formats/targz_reader.h"

struct unpacker {
    int root;
    int entries;
};

/* Where an entry goes. */
struct place {
    char *path;
    int dir;
    const char *name; /* in `dir`; NULL for the root itself */
};

static void save_name_done(struct place *place)
{
    free(place->path);
    fd_close(&place->dir);
}

static bool place_find(struct place *place, int root, const char *name, struct error *err)
{
    SCOPED(freep) char *rooted = xasprintf("/%s", name);
    SCOPED(freep) char *tidy = path_absolute(rooted); /* keeps ".." */
    place->path = xstrdup(tidy + 1);
    /* The root itself may be called "/", as in a model that the SageMaker SDK has repacked. */
    if (*place->path && (name[0] == '/' || !path_is_confined(place->path))) {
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

static bool copy_content(struct targz_reader *reader, int fd, struct error *err)
{
    struct targz_block block;
    do {
        if (!targz_reader_block(reader, &block, err) ||
            !(block.end || fd_pwrite_all(fd, block.data, block.len, block.offset, err))) {
            return false;
        }
    } while (!block.end);
    return true;
}

static bool make_file(struct targz_reader *reader, struct archive_entry *header,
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
    if (!copy_content(reader, fd, err)) {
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
    SCOPED(save_name_done) struct place first = {.dir = -1};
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

static bool extract(int root, struct targz_reader *reader, struct archive_entry *header,
                    const char *name, struct error *err)
{
    SCOPED(save_name_done) struct place place = {.dir = -1};
    if (!place_find(&place, root, name, err)) {
        return false;
    }
    if (!place.name) {
        return archive_entry_filetype(header) == AE_IFDIR ||
               error_set(err, ERROR_INVALID, "it has no name");
    }
    if (archive_entry_hardlink(header)) {
        return make_hard_link(root, archive_entry_hardlink(header), &place, err);
    }
    unlinkat(place.dir, place.name, 0);
    switch (archive_entry_filetype(header)) {
    case AE_IFREG:
        return make_file(reader, header, &place, err);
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

static bool visit(struct targz_reader *reader, struct archive_entry *header, void *arg,
                  struct error *err)
{
    struct unpacker *unpacker = arg;
    if (unpacker->entries++ == TARGZ_MAX_ENTRIES) {
        return error_set(err, ERROR_INVALID,
                         "the archive has more than %d entries; move data to an input channel",
                         TARGZ_MAX_ENTRIES);
    }
    SCOPED(freep) char *name = xstrdup(archive_entry_pathname(header) ?: "");
    if (!extract(unpacker->root, reader, header, name, err)) {
        SCOPED(freep) char *printable = utf8_printable(name);
        return error_wrap(err, "extract '%s'", printable);
    }
    return true;
}

bool targz_unpack(int fd, const char *dir, struct error *err)
{
    if (!fs_mkdirs(dir, 0777, err)) {
        return false;
    }
    SCOPED(fd_close) int root = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        return error_errno(err, errno, "open %s", dir);
    }
    return targz_reader_each(fd, visit, &(struct unpacker){.root = root}, err);
}
