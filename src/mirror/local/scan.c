#include "mirror/local/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "sys/dirwatch.h"

/* The time between full scans is at least this long, and this many times what the last one took. */
enum {
    EMPTY_EVERY_MS = 200,
    EMPTY_SCANS = 50, /* after these, a folder that is still empty is polled */
    POLL_EVERY_MS = 500,
    POLL_FACTOR = 20,
    CHECK_EVERY_MS = 5000,
    CHECK_FACTOR = 1000,
    MAX_POINTER_BYTES = 64 * 1024,
};

struct scanner {
    char *dir;
    const char *label;
    struct file_tree *folder;
    int root;
    struct dirwatch *watch; /* made when there is something to watch: closing one takes 10+ ms */
    bool polling;           /* events are not to be had, or not for all of the folder */
    bool stopped;
    struct map hints; /* by path */
    uint32_t scan;
    int64_t now_ms;
    int64_t looked_ms; /* the refresh before this one; 0 if none */
    int64_t due_ms;
};

/* What the events of one refresh say about a path. */
struct hint {
    bool arrived; /* if it is a folder, then not the one that we knew */
    bool renamed;
    bool written;
    bool unclosed;
    int writes; /* that ended */
};

struct scanner *scanner_new(const char *dir, const char *label, struct file_tree *folder)
{
    struct scanner *scanner = xmalloc(sizeof(*scanner));
    *scanner = (struct scanner){.dir = xstrdup(dir), .label = label, .folder = folder, .root = -1};
    return scanner;
}

void scanner_free(struct scanner *scanner)
{
    if (scanner) {
        dirwatch_free(scanner->watch);
        fd_close(&scanner->root);
        free(scanner->dir);
        free(scanner);
    }
}

int scanner_root(const struct scanner *scanner)
{
    return scanner->root;
}

int scanner_events(const struct scanner *scanner)
{
    return scanner->watch ? dirwatch_fd(scanner->watch) : -1;
}

int64_t scanner_due_ms(const struct scanner *scanner)
{
    return scanner->due_ms;
}

static int64_t nanoseconds(struct timespec time)
{
    const int64_t limit_s = INT64_MAX / 1000000000 - 1;
    return MAX(MIN(time.tv_sec, limit_s), -limit_s) * 1000000000 + time.tv_nsec;
}

struct file_status scan_describe(const struct stat *st)
{
    enum entry_type type = S_ISREG(st->st_mode)   ? ENTRY_FILE
                           : S_ISDIR(st->st_mode) ? ENTRY_DIR
                           : S_ISLNK(st->st_mode) ? ENTRY_LINK
                                                  : ENTRY_NONE;
    if (type == ENTRY_NONE) {
        return (struct file_status){0};
    }
    struct file_version stamp = {st->st_ino, st->st_size, nanoseconds(st->st_mtim),
                                 nanoseconds(st->st_ctim)};
    return (struct file_status){type, st->st_mode & 0777, stamp};
}

/* We may have been busy for long. The file's own time says when it changed, unless that comes from
 * a server's clock. */
static int64_t time_of_change(const struct scanner *scanner, const struct file_status *seen)
{
    if (seen->type == ENTRY_NONE || (scanner->polling && scanner->looked_ms)) {
        return scanner->now_ms;
    }
    int64_t age_ms = MAX(clock_wall_ms() - seen->stamp.ctime_ns / 1000000, 0);
    int64_t changed_ms = clock_now_ms() - age_ms;
    return scanner->looked_ms ? MAX(changed_ms, scanner->looked_ms) : changed_ms;
}

static char *read_pointer(int dir, const struct node *node)
{
    SCOPED(fd_close)
    int fd = openat(dir, node_name(node), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    return fd >= 0 && fd_read_all(fd, MAX_POINTER_BYTES, &text, &ignored)
               ? frameworks_pointer_target(node_name(node), buf_str(&text))
               : NULL;
}

/* Returns whether it is news. */
static bool observe(struct scanner *scanner, int dir, struct node *node,
                    const struct file_status *seen, int64_t changed_ms)
{
    if (!file_tree_observe(scanner->folder, node, seen, changed_ms)) {
        return false;
    }
    char *target = NULL;
    if (seen->type == ENTRY_LINK) {
        target = fs_readlink(dir, node_name(node));
        if (!target) {
            file_tree_observe(scanner->folder, node, &(struct file_status){0}, scanner->now_ms);
        }
    } else if (seen->type == ENTRY_FILE && frameworks_is_text_pointer(node_name(node))) {
        target = read_pointer(dir, node);
    }
    file_tree_set_target(scanner->folder, node, target);
    return true;
}

bool scanner_observe(struct scanner *scanner, struct node *node, const struct file_status *seen)
{
    SCOPED(fd_close) int dir = -1;
    struct error ignored; /* then the file has gone, which the next refresh finds */
    if (frameworks_is_text_pointer(node_name(node))) {
        fs_open_parent(scanner->root, node->path, false, &dir, &ignored);
    }
    return observe(scanner, dir, node, seen, clock_now_ms());
}

static bool means_gone(int code)
{
    return code == ENOENT || code == ENOTDIR || code == ELOOP;
}

/* An error is no sign that what we knew below the folder has gone. */
static void note_unreadable(struct scanner *scanner, struct node *node, int code)
{
    struct error err;
    (void)error_errno(&err, code, "cannot be listed");
    file_tree_set_problem(scanner->folder, node, err.text, scanner->now_ms);
}

/* Returns the node, if there is one. */
static struct node *look(struct scanner *scanner, int dir, struct node *parent, const char *path)
{
    struct node *node = file_tree_find(scanner->folder, path);
    struct file_status seen = {0};
    struct stat st;
    if (fstatat(dir, path_base(path), &st, AT_SYMLINK_NOFOLLOW) == 0) {
        seen = scan_describe(&st);
    } else if (!means_gone(errno)) {
        note_unreadable(scanner, parent, errno);
        return node;
    }
    const char *skipped = scanner->folder->skipped_suffix;
    if (!node && (seen.type == ENTRY_NONE || frameworks_is_ignored(path) ||
                  (skipped && str_ends(path, skipped)))) {
        return NULL;
    }
    node = node ?: file_tree_ensure(scanner->folder, path);
    observe(scanner, dir, node, &seen, time_of_change(scanner, &seen));
    return node;
}

static void poll_instead(struct scanner *scanner, const char *why)
{
    if (!TAKE_AND_SET(scanner->polling, true)) {
        log_info("%s: %s, so changes are found by scanning", scanner->label, why);
        scanner->due_ms = MIN(scanner->due_ms, scanner->now_ms + POLL_EVERY_MS);
    }
}

static void watch_folder(struct scanner *scanner, const struct node *node)
{
    SCOPED(freep) char *path = scanner->watch ? path_join(scanner->dir, node->path) : NULL;
    if (path && !dirwatch_add(scanner->watch, path, node->path)) {
        poll_instead(scanner, "a folder cannot be watched (see fs.inotify.max_user_watches)");
    }
}

static int depth_of(const struct node *node)
{
    return node->parent ? 1 + depth_of(node->parent) : 0;
}

static void scan_below(struct scanner *scanner, int parent_dir, struct node *node)
{
    SCOPED(fd_close)
    int dir = openat(parent_dir, node->parent ? node_name(node) : ".",
                     O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    if (depth_of(node) > TREE_MAX_DEPTH) {
        (void)error_set(&err, ERROR_INVALID, "is more than %d folders deep; flatten it",
                        TREE_MAX_DEPTH);
        file_tree_set_problem(scanner->folder, node, err.text, scanner->now_ms);
        return;
    }
    if (strlen(node->path) >= PATH_MAX) {
        note_unreadable(scanner, node, ENAMETOOLONG);
        return;
    }
    if (dir >= 0) {
        watch_folder(scanner, node);
    }
    if ((dir < 0 || !fd_list(dir, &names, &err)) && !means_gone(errno)) {
        note_unreadable(scanner, node, errno);
        return;
    }
    if (node->problem) {
        file_tree_set_problem(scanner->folder, node, NULL, scanner->now_ms);
    }
    uint32_t scan = ++scanner->scan;
    VEC_EACH(name, &names) {
        SCOPED(freep) char *path = path_join(node->path, *name);
        struct node *child = look(scanner, dir, node, path);
        if (child) {
            child->scan = scan;
        }
        if (child && child->seen.type == ENTRY_DIR) {
            scan_below(scanner, dir, child);
        }
    }
    for (struct node *child = node->first; child; child = child->next) {
        if (child->scan != scan) {
            file_tree_observe(scanner->folder, child, &(struct file_status){0}, scanner->now_ms);
        }
    }
}

static struct hint *hint_for(struct scanner *scanner, const char *path)
{
    struct hint *hint = map_get(&scanner->hints, path);
    if (!hint) {
        hint = xcalloc(1, sizeof(*hint));
        map_put(&scanner->hints, path, hint);
    }
    return hint;
}

static void on_event(const char *folder, const char *name, enum dirwatch_event event, void *arg)
{
    SCOPED(freep) char *path = path_join(folder, name);
    struct hint *hint = hint_for(arg, path);
    if (event != DIRWATCH_TOUCHED) {
        hint->writes += event == DIRWATCH_MOVED_IN || (event == DIRWATCH_CLOSED && !hint->renamed);
        hint->arrived |= event == DIRWATCH_CREATED || event == DIRWATCH_MOVED_IN;
        hint->renamed = event == DIRWATCH_MOVED_IN || (hint->renamed && event == DIRWATCH_CLOSED);
        hint->written = true;
        hint->unclosed = event == DIRWATCH_WRITTEN;
    }
    if (*folder && event != DIRWATCH_WRITTEN && event != DIRWATCH_CLOSED) {
        hint_for(arg, folder); /* its time has changed */
    }
}

static void follow_hint(struct scanner *scanner, const char *path, const struct hint *hint)
{
    SCOPED(freep) char *parent_path = strchr(path, '/') ? path_dir(path) : xstrdup("");
    struct node *parent = file_tree_find(scanner->folder, parent_path);
    SCOPED(fd_close) int dir = -1;
    struct error err;
    /* A parent that has come or gone has a hint of its own. */
    if (!parent || parent->seen.type != ENTRY_DIR ||
        !fs_open_parent(scanner->root, path, false, &dir, &err)) {
        return;
    }
    struct node *node = file_tree_find(scanner->folder, path);
    bool was_listed = node && node->seen.type == ENTRY_DIR && !node->problem;
    if (node && hint->written) {
        node->unclosed = hint->unclosed;
    }
    node = look(scanner, dir, parent, path);
    if (node && hint->written) {
        node->unclosed = hint->unclosed;
        node->renamed = hint->renamed;
    }
    if (node && hint->writes > 0) {
        file_tree_note_writes(node, hint->writes);
    }
    if (node && node->seen.type == ENTRY_DIR && (hint->arrived || !was_listed)) {
        scan_below(scanner, dir, node);
    }
}

/* A script may remove the folder itself and make it again. Returns whether it is another now. */
static bool reopen_root(struct scanner *scanner)
{
    struct stat named;
    struct stat opened;
    if (scanner->root >= 0 && stat(scanner->dir, &named) == 0 &&
        fstat(scanner->root, &opened) == 0 && named.st_ino == opened.st_ino &&
        named.st_dev == opened.st_dev) {
        return false;
    }
    fd_close(&scanner->root);
    dirwatch_free(TAKE(scanner->watch));
    scanner->root = open(scanner->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (scanner->root >= 0 && dirwatch_is_remote(scanner->root)) {
        scanner->polling = true;
    }
    return true;
}

static void scan_root(struct scanner *scanner)
{
    struct node *root = scanner->folder->root;
    if (scanner->root >= 0) {
        scan_below(scanner, scanner->root, root);
    } else if (access(scanner->dir, R_OK) < 0 && errno != ENOENT) {
        note_unreadable(scanner, root, errno);
    } else {
        for (struct node *child = root->first; child; child = child->next) {
            file_tree_observe(scanner->folder, child, &(struct file_status){0}, scanner->now_ms);
        }
    }
}

static bool is_empty(const struct scanner *scanner)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    return scanner->root < 0 || (fd_list(scanner->root, &names, &ignored) && names.len == 0);
}

static void scan_all(struct scanner *scanner)
{
    if (!scanner->watch && !scanner->polling && !scanner->stopped && !is_empty(scanner)) {
        scanner->watch = dirwatch_new();
        if (!scanner->watch) {
            poll_instead(scanner, "there are no file events (see fs.inotify.max_user_instances)");
        }
    }
    scan_root(scanner);
    int64_t took_ms = clock_now_ms() - scanner->now_ms;
    int64_t every_ms = scanner->polling              ? MAX(POLL_EVERY_MS, POLL_FACTOR * took_ms)
                       : scanner->watch              ? MAX(CHECK_EVERY_MS, CHECK_FACTOR * took_ms)
                       : scanner->scan < EMPTY_SCANS ? EMPTY_EVERY_MS
                                                     : POLL_EVERY_MS;
    scanner->due_ms = scanner->now_ms + every_ms;
}

void scanner_refresh(struct scanner *scanner, enum scan_effort effort)
{
    scanner->now_ms = clock_now_ms();
    scanner->stopped = effort == SCAN_LAST || scanner->stopped;
    bool all = reopen_root(scanner) || scanner->now_ms >= scanner->due_ms || effort == SCAN_LAST;
    all |= effort == SCAN_FRESH && (scanner->polling || !scanner->watch);
    all |= scanner->watch && !dirwatch_read(scanner->watch, on_event, scanner);
    MAP_EACH(item, &scanner->hints) {
        follow_hint(scanner, item->key, item->value);
    }
    map_done_with(&scanner->hints, free);
    if (all) {
        scan_all(scanner);
    }
    scanner->looked_ms = scanner->now_ms;
}
