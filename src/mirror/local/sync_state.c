#include "mirror/local/sync_state.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"

#define DYING_MS (3 * SECOND_MS) /* from the last sign of life until its command is dead too */

enum { FORMAT = 1, SPARE_LINES = 1000, LOCK_TRIES = 20, LOCK_RETRY_MS = 10 };

struct sync_state {
    int lock;
    char *path;
    char *dir;
    char *uri;
    char *identity; /* that of the file on disk; NULL if it has to be written afresh */
    bool known;
    bool running;
    int64_t died_wall_ms; /* of a command whose abnormal end was seen; else 0 */
    int64_t alive_ms;     /* the last sign of life before we opened it */
    bool warned;
    size_t lines;
    struct buf notes;
    struct file_tree *loading;
};

bool sync_state_open(const char *state_dir, const char *dir, const char *uri,
                     struct sync_state **ret_sync_state, struct error *err)
{
    if (!fs_mkdirs(state_dir, 0700, err)) {
        return false;
    }
    SCOPED(fd_close) int lock = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) {
        return error_errno(err, errno, "open %s", state_dir);
    }
    /* A process that was just killed takes a moment to let go. */
    for (int tries = 0; flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; tries++) {
        if (tries == LOCK_TRIES) {
            return error_set(err, ERROR_CONFLICT,
                             "another writer is already mirroring %s to %s; stop it first", dir,
                             uri);
        }
        clock_sleep_ms(LOCK_RETRY_MS);
    }
    struct stat st = {0};
    fstat(lock, &st);
    int64_t touched_wall_ms = st.st_mtim.tv_sec * SECOND_MS + st.st_mtim.tv_nsec / 1000000;
    struct sync_state *sync_state = xmalloc(sizeof(*sync_state));
    *sync_state = (struct sync_state){.lock = TAKE_FD(lock),
                                      .alive_ms = clock_from_wall_ms(touched_wall_ms),
                                      .path = path_join(state_dir, SYNC_STATE_FILE),
                                      .dir = xstrdup(dir),
                                      .uri = xstrdup(uri)};
    *ret_sync_state = sync_state;
    return true;
}

void sync_state_free(struct sync_state *sync_state)
{
    if (sync_state) {
        fd_close(&sync_state->lock);
        free(sync_state->path);
        free(sync_state->dir);
        free(sync_state->uri);
        free(sync_state->identity);
        buf_done(&sync_state->notes);
        free(sync_state);
    }
}

/* A folder that was removed and made again may get the same inode, but not the same birth time. */
static char *identify(const struct sync_state *sync_state)
{
    struct statx st = {0};
    statx(AT_FDCWD, sync_state->dir, 0, STATX_INO | STATX_BTIME, &st);
    return xasprintf("%llu %lld.%u %s", (unsigned long long)st.stx_ino,
                     (long long)st.stx_btime.tv_sec, st.stx_btime.tv_nsec, sync_state->uri);
}

static bool is_same_version(struct entry *entry, const json_t *line)
{
    int64_t crc = json_get_int(line, "crc32c", -1);
    if (!entry || entry->type != json_get_int(line, "type", -1)) {
        return false;
    }
    if (entry->type == ENTRY_DIR) {
        return true;
    }
    if (entry->size != json_get_int(line, "size", -1) ||
        entry->mtime_ns != json_get_int(line, "mtime_ns", -1)) {
        return false;
    }
    if (entry->type == ENTRY_FILE && !entry->has_crc && crc >= 0) {
        entry->has_crc = true;
        entry->crc32c = (uint32_t)crc;
    }
    return entry->crc32c == crc;
}

/* Where hosts share the prefix, what this one held counts as stored, though it may still wait for
 * the others' parts, or another may have replaced or deleted it since. */
static void assume_stored(struct file_tree *folder, struct node *node, const json_t *line)
{
    struct entry entry = {.type = node->seen.type,
                          .mode = node->seen.mode,
                          .mtime_ns = node->seen.stamp.mtime_ns,
                          .size = json_get_int(line, "size", 0),
                          .crc32c = (uint32_t)json_get_int(line, "crc32c", 0),
                          .has_crc = node->seen.type == ENTRY_FILE,
                          .target = node->seen.type == ENTRY_LINK ? xstrdup(node->target) : NULL,
                          .host = json_get_bool(line, "foreign") ? folder->hosts : folder->host,
                          .hosts = folder->hosts};
    manifest_apply(folder->manifest, node->path, &entry);
    file_tree_hold(folder, node, &node->seen.stamp, node->changed_ms);
}

static void replay(struct file_tree *folder, const char *path, const json_t *line)
{
    json_int_t numbers[4] = {0};
    json_unpack(json_object_get(line, "stamp"), "[IIII]", &numbers[0], &numbers[1], &numbers[2],
                &numbers[3]);
    struct file_version stamp = {(uint64_t)numbers[0], numbers[1], numbers[2], numbers[3]};
    struct node *node = file_tree_find(folder, path);
    bool is_current = node && file_version_equal(&stamp, &node->seen.stamp);
    if (!json_get_bool(line, "held")) {
        if (is_current) {
            node->doubted = json_get_bool(line, "doubted");
            node->set_aside = json_get_bool(line, "aside");
        }
    } else if (folder->manifest ? is_same_version(manifest_get(folder->manifest, path), line)
                                : is_current) {
        node = file_tree_ensure(folder, path);
        int64_t changed_ms = node->changed_ms;
        file_tree_hold(folder, node, &stamp, changed_ms);
    } else if (is_current && folder->hosts > 1) {
        assume_stored(folder, node, line);
    } else if (is_current) {
        node->outdated = true;
    }
}

static bool load_line(const json_t *line, void *arg, struct error *err)
{
    struct sync_state *sync_state = arg;
    if (sync_state->lines++ == 0) {
        if (json_get_int(line, "format", 0) > FORMAT) {
            return error_set(err, ERROR_DENIED, "a newer Spotter wrote it; upgrade Spotter");
        }
        SCOPED(freep) char *identity = manifest_get_name(line, "folder");
        sync_state->known = str_eq(identity, sync_state->identity);
        return sync_state->known || error_set(err, ERROR_INVALID, "it is another folder's");
    }
    SCOPED(freep) char *path = manifest_get_name(line, "path");
    if (path && path_is_confined(path)) {
        replay(sync_state->loading, path, line);
    } else {
        sync_state->running = json_get_bool(line, "running");
        sync_state->died_wall_ms = MAX(json_get_int(line, "died_ms", 0), 0);
    }
    return true;
}

bool sync_state_load(struct sync_state *sync_state, struct file_tree *folder, struct error *err)
{
    free(TAKE_AND_SET(sync_state->identity, identify(sync_state)));
    sync_state->loading = folder;
    sync_state->lines = 0;
    sync_state->known = sync_state->running = false;
    sync_state->died_wall_ms = 0;
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read(sync_state->path, SYNC_STATE_MAX_BYTES, &text, err) || text.len == 0) {
        free(TAKE(sync_state->identity));
        return true;
    }
    if (!manifest_each_line(text.data, text.len, load_line, sync_state, err)) {
        free(TAKE(sync_state->identity)); /* such as a last line that a kill cut short */
        return err->kind != ERROR_DENIED || error_wrap(err, "%s", sync_state->path);
    }
    return true;
}

bool sync_state_knows_folder(const struct sync_state *sync_state)
{
    return sync_state->known;
}

void sync_state_show_life(const struct sync_state *sync_state)
{
    futimens(sync_state->lock, NULL);
}

int64_t sync_state_death_ms(const struct sync_state *sync_state)
{
    if (sync_state->running) {
        return sync_state->alive_ms + DYING_MS;
    }
    return sync_state->died_wall_ms
               ? clock_now_ms() - MAX(clock_wall_ms() - sync_state->died_wall_ms, 0)
               : NEVER_MS;
}

bool sync_state_is_running(const struct sync_state *sync_state)
{
    return sync_state->running;
}

static void add_line(struct sync_state *sync_state, json_t *line)
{
    manifest_add_line(&sync_state->notes, line);
    json_decref(line);
    sync_state->lines++;
}

static void add_state(struct sync_state *sync_state)
{
    add_line(sync_state, json_pack("{s:b, s:I}", "running", sync_state->running, "died_ms",
                                   (json_int_t)sync_state->died_wall_ms));
}

static void set_state(struct sync_state *sync_state, bool running, int64_t died_wall_ms)
{
    if (sync_state->running != running || sync_state->died_wall_ms != died_wall_ms) {
        sync_state->running = running;
        sync_state->died_wall_ms = died_wall_ms;
        add_state(sync_state);
    }
}

void sync_state_set_running(struct sync_state *sync_state, bool running)
{
    set_state(sync_state, running, 0);
}

void sync_state_set_death(struct sync_state *sync_state, int64_t died_ms)
{
    set_state(sync_state, false, died_ms == NEVER_MS ? 0 : clock_to_wall_ms(died_ms));
}

static json_t *new_line(const struct node *node, const struct file_version *stamp)
{
    json_t *line =
        json_pack("{s:[IIII]}", "stamp", (json_int_t)stamp->inode, (json_int_t)stamp->size,
                  (json_int_t)stamp->mtime_ns, (json_int_t)stamp->ctime_ns);
    manifest_set_name(line, "path", node->path);
    return line;
}

void sync_state_note(struct sync_state *sync_state, const struct node *node)
{
    if (node->held) {
        json_t *line = new_line(node, &node->held_version);
        json_object_set_new(line, "held", json_true());
        if (node->foreign) {
            json_object_set_new(line, "foreign", json_true());
        }
        if (node->stored) {
            json_set_int(line, "type", node->stored->type);
            json_set_int(line, "size", node->stored->size);
            json_set_int(line, "mtime_ns", node->stored->mtime_ns);
            json_set_int(line, "crc32c", node->stored->crc32c);
        }
        add_line(sync_state, line);
    }
    if (node->slot && (node->doubted || node->set_aside)) {
        json_t *line = new_line(node, &node->seen.stamp);
        json_object_set_new(line, "doubted", json_boolean(node->doubted));
        json_object_set_new(line, "aside", json_boolean(node->set_aside));
        add_line(sync_state, line);
    }
}

static bool rewrite(struct sync_state *sync_state, const struct file_tree *folder,
                    const char *identity, struct error *err)
{
    buf_done(&sync_state->notes);
    sync_state->lines = 0;
    json_t *first = json_pack("{s:i}", "format", FORMAT);
    manifest_set_name(first, "folder", identity);
    add_line(sync_state, first);
    add_state(sync_state);
    MAP_EACH(item, &folder->nodes) {
        sync_state_note(sync_state, item->value);
    }
    SCOPED(freep) char *draft = xasprintf("%s.new", sync_state->path);
    return fs_write(draft, sync_state->notes.data, sync_state->notes.len, 0600, err) &&
           (rename(draft, sync_state->path) == 0 ||
            error_errno(err, errno, "replace %s", sync_state->path));
}

static bool append(const struct sync_state *sync_state, struct error *err)
{
    SCOPED(fd_close) int fd = open(sync_state->path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", sync_state->path);
    }
    return fd_write_all(fd, sync_state->notes.data, sync_state->notes.len, err) ||
           error_wrap(err, "%s", sync_state->path);
}

void sync_state_flush(struct sync_state *sync_state, const struct file_tree *folder)
{
    if (sync_state->notes.len == 0) {
        return;
    }
    SCOPED(freep) char *identity = identify(sync_state);
    struct error err;
    bool ok = str_eq(identity, sync_state->identity) &&
                      sync_state->lines <= 2 * folder->nodes.len + SPARE_LINES
                  ? append(sync_state, &err)
                  : rewrite(sync_state, folder, identity, &err);
    str_assign(&sync_state->identity, ok ? identity : NULL);
    buf_done(&sync_state->notes);
    if (!ok && !TAKE_AND_SET(sync_state->warned, true)) {
        log_warning("%s; the next mirror of %s will have to read every file", err.text,
                    sync_state->dir);
    }
}
