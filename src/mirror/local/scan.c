#include "mirror/local/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "mirror/naming/frameworks.h"
#include "sys/dirwatch.h"

/* The time between full scans is at least this long, and this many times what the last one took. */
enum {
    EMPTY_EVERY_MS = 200,
    EMPTY_SCANS = 50, /* after these, a folder that is still empty is polled */
    POLL_EVERY_MS = 500,
    POLL_FACTOR = 20,
    CHECK_EVERY_MS = 5000,
    CHECK_FACTOR = 1000,
    MAX_FINISHED = 100000,
};

struct scanner {
    struct scanner_options options;
    struct file_tree *tree;
    int root;
    struct dirwatch *watch; /* made when there is something to watch: closing one takes 10+ ms */
    bool polling;           /* events are not to be had, or not for all of the folder */
    struct map hints;       /* by path */
    VEC(const char *) finished_paths; /* those of `hints` */
    struct nodes finished;
    uint32_t scan;
    int64_t now_ms;
    int64_t looked_ms; /* the refresh before this one; 0 if none */
    int64_t due_ms;
};

/* What the events of one refresh say about a path. */
struct hint {
    bool arrived; /* if it is a folder, then not the one that we knew */
    bool written;
    bool unclosed;
    bool is_empty_yet; /* it has been created, and nothing more */
    char path[];
};

struct scanner *scanner_new(const struct scanner_options *options, struct file_tree *tree)
{
    struct scanner *scanner = xmalloc(sizeof(*scanner));
    *scanner = (struct scanner){.options = *options, .tree = tree, .root = -1};
    return scanner;
}

void scanner_free(struct scanner *scanner)
{
    if (scanner) {
        dirwatch_free(scanner->watch);
        fd_close(&scanner->root);
        free(scanner->finished_paths.items);
        free(scanner->finished.items);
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

struct nodes *scanner_finished(struct scanner *scanner)
{
    return &scanner->finished;
}

bool scanner_has_news(const struct scanner *scanner)
{
    return poll(&(struct pollfd){.fd = scanner_events(scanner), .events = POLLIN}, 1, 0) > 0;
}

bool scanner_is_polling(const struct scanner *scanner)
{
    return scanner->polling;
}

bool scan_open_parent(int root, const char *path, const char *source, int *ret_fd,
                      struct error *err)
{
    SCOPED(fd_close) int top = source ? open("/", O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return fs_open_parent(source ? top : root, source ? source + 1 : path, false, ret_fd, err);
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
    struct file_version version = {st->st_ino, st->st_size, nanoseconds(st->st_mtim),
                                   nanoseconds(st->st_ctim)};
    return (struct file_status){type, st->st_mode & 0777, version};
}

/* We may have been busy for long. The file's own time says when it changed, unless that comes from
 * a server's clock. */
static int64_t time_of_change(const struct scanner *scanner, const struct file_status *seen)
{
    if (seen->type == ENTRY_NONE || (scanner->polling && scanner->looked_ms)) {
        return scanner->now_ms;
    }
    int64_t age_ms = MAX(clock_wall_ms() - seen->version.ctime_ns / 1000000, 0);
    int64_t changed_ms = clock_now_ms() - age_ms;
    return scanner->looked_ms ? MAX(changed_ms, scanner->looked_ms) : changed_ms;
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
    file_tree_set_problem(scanner->tree, node, err.text, scanner->now_ms);
}

/* Returns where the link leads, if that is outside the folder and the job's own. */
static char *follow(const struct scanner *scanner, const struct node *node, struct stat *ret_st)
{
    const struct own_files *own = scanner->options.own;
    SCOPED(freep) char *above = own ? node_source(node->parent) : NULL;
    SCOPED(freep) char *dir = own ? fs_resolve(scanner->options.dir) : NULL;
    SCOPED(freep)
    char *link = above ? path_join(above, path_base(node->path))
                 : own ? path_join(dir, node->path)
                       : NULL;
    SCOPED(freep) char *real = link ? own_files_resolve(own, link) : NULL;
    if (!real || path_below(real, dir) || path_below(dir, real) || !own_files_has(own, real)) {
        return NULL;
    }
    for (const struct node *parent = node->parent; parent; parent = parent->parent) {
        if (parent->source &&
            (path_below(real, parent->source) || path_below(parent->source, real))) {
            return NULL;
        }
    }
    return lstat(real, ret_st) == 0 ? TAKE(real) : NULL;
}

static bool is_wanted(const struct scanner *scanner, const char *path, const struct stat *st)
{
    const struct scanner_options *options = &scanner->options;
    return !frameworks_is_ignored(path) &&
           !(options->skipped_suffix && str_ends(path, options->skipped_suffix)) &&
           (!options->place || save_place_takes(options->place, path, st));
}

/* Returns the node, if there is one. */
static struct node *look(struct scanner *scanner, int dir, struct node *parent, const char *path)
{
    struct node *node = file_tree_find(scanner->tree, path);
    struct stat st = {0};
    if (fstatat(dir, path_base(path), &st, AT_SYMLINK_NOFOLLOW) < 0 && !means_gone(errno)) {
        note_unreadable(scanner, parent, errno);
        return node;
    }
    if (!node && (scan_describe(&st).type == ENTRY_NONE || !is_wanted(scanner, path, &st))) {
        return NULL;
    }
    node = node ?: file_tree_ensure(scanner->tree, path);
    char *target = S_ISLNK(st.st_mode) ? fs_readlink(dir, path_base(path)) : NULL;
    free(TAKE_AND_SET(node->target, target));
    free(TAKE(node->source));
    node->source = target ? follow(scanner, node, &st) : NULL;
    struct file_status seen =
        S_ISLNK(st.st_mode) && !target ? (struct file_status){0} : scan_describe(&st);
    file_tree_observe(scanner->tree, node, &seen, time_of_change(scanner, &seen));
    return node;
}

static void poll_instead(struct scanner *scanner, const char *why)
{
    if (!TAKE_AND_SET(scanner->polling, true)) {
        log_info("%s: %s, so changes are found by scanning", scanner->options.label, why);
        scanner->due_ms = MIN(scanner->due_ms, scanner->now_ms + POLL_EVERY_MS);
    }
}

static void watch_folder(struct scanner *scanner, const struct node *node)
{
    SCOPED(freep) char *path = node_source(node) ?: path_join(scanner->options.dir, node->path);
    if (scanner->watch && !dirwatch_add(scanner->watch, path, node->path)) {
        poll_instead(scanner, "a folder cannot be watched (see fs.inotify.max_user_watches)");
    }
}

static int depth_of(const struct node *node)
{
    return node->parent ? 1 + depth_of(node->parent) : 0;
}

static void scan_below(struct scanner *scanner, int parent_dir, struct node *node)
{
    SCOPED(fd_close) int above = -1;
    struct error err;
    if (node->source) {
        scan_open_parent(-1, NULL, node->source, &above, &err);
    }
    const char *own_name = node->parent ? path_base(node->source ?: node->path) : ".";
    SCOPED(fd_close)
    int dir = openat(node->source ? above : parent_dir, own_name,
                     O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    SCOPED(strv_done) struct strv names = {0};
    if (depth_of(node) > TREE_MAX_DEPTH) {
        (void)error_set(&err, ERROR_INVALID, "is more than %d folders deep; flatten it",
                        TREE_MAX_DEPTH);
        file_tree_set_problem(scanner->tree, node, err.text, scanner->now_ms);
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
        file_tree_set_problem(scanner->tree, node, NULL, scanner->now_ms);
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
            file_tree_observe(scanner->tree, child, &(struct file_status){0}, scanner->now_ms);
        }
    }
}

static struct hint *hint_for(struct scanner *scanner, const char *path)
{
    struct hint *hint = map_get(&scanner->hints, path);
    if (!hint) {
        hint = xcalloc(1, sizeof(*hint) + strlen(path) + 1);
        memcpy(hint->path, path, strlen(path));
        map_put(&scanner->hints, path, hint);
    }
    return hint;
}

static void on_event(const char *folder, const char *name, enum dirwatch_event event, void *arg)
{
    SCOPED(freep) char *path = path_join(folder, name);
    struct scanner *scanner = arg;
    struct hint *hint = hint_for(scanner, path);
    const struct node *node = hint->written ? NULL : file_tree_find(scanner->tree, path);
    bool has_new_bytes = hint->unclosed || hint->is_empty_yet || (node && node->is_unclosed);
    if (event != DIRWATCH_TOUCHED) {
        hint->arrived |= event == DIRWATCH_CREATED || event == DIRWATCH_MOVED_IN;
        hint->written = true;
        hint->unclosed = event == DIRWATCH_WRITTEN;
        hint->is_empty_yet = event == DIRWATCH_CREATED;
    }
    if ((event == DIRWATCH_MOVED_IN || (event == DIRWATCH_CLOSED && has_new_bytes)) &&
        scanner->finished_paths.len < MAX_FINISHED) {
        VEC_PUSH(&scanner->finished_paths, hint->path);
    }
    if (*folder && event != DIRWATCH_WRITTEN && event != DIRWATCH_CLOSED) {
        hint_for(arg, folder); /* its time has changed */
    }
}

static void follow_hint(struct scanner *scanner, const char *path, const struct hint *hint)
{
    SCOPED(freep) char *parent_path = strchr(path, '/') ? path_dir(path) : xstrdup("");
    struct node *parent = file_tree_find(scanner->tree, parent_path);
    SCOPED(fd_close) int dir = -1;
    struct error err;
    SCOPED(freep) char *above = parent ? node_source(parent) : NULL;
    SCOPED(freep) char *source = above ? path_join(above, path_base(path)) : NULL;
    /* A parent that has come or gone has a hint of its own. */
    if (!parent || parent->seen.type != ENTRY_DIR ||
        !scan_open_parent(scanner->root, path, source, &dir, &err)) {
        return;
    }
    struct node *node = file_tree_find(scanner->tree, path);
    bool was_listed = node && node->seen.type == ENTRY_DIR && !node->problem;
    node = look(scanner, dir, parent, path);
    if (node && hint->written) {
        node->is_unclosed = hint->unclosed;
        node->had_event = true;
        file_tree_touch(scanner->tree, node);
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
    if (scanner->root >= 0 && stat(scanner->options.dir, &named) == 0 &&
        fstat(scanner->root, &opened) == 0 && named.st_ino == opened.st_ino &&
        named.st_dev == opened.st_dev) {
        return false;
    }
    fd_close(&scanner->root);
    dirwatch_free(TAKE(scanner->watch));
    scanner->root = open(scanner->options.dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (scanner->root >= 0 && dirwatch_is_remote(scanner->root)) {
        scanner->polling = true;
    }
    return true;
}

static void scan_root(struct scanner *scanner)
{
    struct node *root = scanner->tree->root;
    if (scanner->root >= 0) {
        scan_below(scanner, scanner->root, root);
    } else if (access(scanner->options.dir, R_OK) < 0 && errno != ENOENT) {
        note_unreadable(scanner, root, errno);
    } else {
        for (struct node *child = root->first; child; child = child->next) {
            file_tree_observe(scanner->tree, child, &(struct file_status){0}, scanner->now_ms);
        }
    }
}

static bool is_empty(const struct scanner *scanner)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    return scanner->root < 0 || (fd_list(scanner->root, &names, &ignored) && names.len == 0);
}

static void scan_all(struct scanner *scanner, bool may_watch)
{
    if (!scanner->watch && !scanner->polling && may_watch && scanner->root >= 0 &&
        (scanner->options.needs_every_event || !is_empty(scanner))) {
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
    bool all = reopen_root(scanner) || scanner->now_ms >= scanner->due_ms || effort >= SCAN_NOW;
    all |= effort == SCAN_FRESH && (scanner->polling || !scanner->watch);
    all |= scanner->watch && !dirwatch_read(scanner->watch, on_event, scanner);
    MAP_EACH(item, &scanner->hints) {
        follow_hint(scanner, item->key, item->value);
    }
    if (all) {
        scan_all(scanner, effort != SCAN_ALL);
    }
    VEC_EACH(path, &scanner->finished_paths) {
        struct node *node = file_tree_find(scanner->tree, *path);
        if (node && node->seen.type == ENTRY_FILE) {
            VEC_PUSH(&scanner->finished, node);
        }
    }
    scanner->finished_paths.len = 0;
    map_done_with(&scanner->hints, free);
    scanner->looked_ms = scanner->now_ms;
}
