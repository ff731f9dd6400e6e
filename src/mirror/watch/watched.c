#include "mirror/watch/watched.h"

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "sys/dirwatch.h"

#define PROBLEM_RETRY_MS (5 * SECOND_MS)
#define UNCLOSED_WAIT_MS HOUR_MS

enum { GATE_CHASE_MS = 100 };

static void forget_files(struct watched *folder)
{
    watched_open_gate(folder);
    scanner_free(TAKE(folder->scanner));
    settle_done(&folder->settle);
    file_tree_done(&folder->tree);
    free(TAKE(folder->dir));
}

void watched_done(struct watched *folder)
{
    forget_files(folder);
    guard_free(folder->guard);
    sync_state_done(&folder->state);
    free(folder->label);
    free(folder->named_dir);
    free(folder->state_dir);
    free(folder->name);
}

char *watched_locate(const struct watched *folder)
{
    const struct sync_record *record = &folder->state.record;
    SCOPED(freep)
    char *place =
        record->base && record->place.folder ? path_join(record->base, record->place.folder) : NULL;
    return path_clean(place ?: folder->named_dir);
}

void watched_survey(struct watched *folder, enum scan_effort effort)
{
    const struct sync_record *record = &folder->state.record;
    forget_files(folder);
    folder->dir = watched_locate(folder);
    file_tree_init(&folder->tree);
    settle_init(&folder->settle, &folder->tree, folder->save_gap_ms, folder->host, folder->hosts);
    const struct scanner_options options = {
        .dir = folder->dir,
        .label = folder->label,
        .skipped_suffix = folder->skipped_suffix,
        .place = &record->place,
        .own = record->own.folders.len > 0 || record->own.since_ns ? &record->own : NULL,
        .needs_every_event = folder->hosts > 1,
    };
    folder->scanner = scanner_new(&options, &folder->tree);
    scanner_refresh(folder->scanner, effort);
    if (!folder->guard) {
        folder->guard =
            guard_new(folder->state_dir, !dirwatch_is_remote(scanner_root(folder->scanner)));
    }
}

static bool open_node(const struct watched *folder, const struct node *node, bool is_gate,
                      struct snapshot **ret_snapshot, struct error *err)
{
    SCOPED(freep) char *source = node_source(node);
    const struct snapshot_request request = {scanner_root(folder->scanner), node->path, source,
                                             is_gate ? GATE_CHASE_MS : 0, is_gate};
    return snapshot_open(folder->guard, &request, ret_snapshot, err);
}

static bool is_gated(const struct watched *folder, const struct node *node)
{
    return folder->gate && str_eq(folder->gate_path, node->path) &&
           snapshot_file_status(folder->gate)->version.inode == node->seen.version.inode;
}

bool watched_open(struct watched *folder, const struct node *node, struct snapshot **ret_snapshot,
                  struct error *err)
{
    if (is_gated(folder, node)) {
        *ret_snapshot = TAKE(folder->gate);
        return true;
    }
    return open_node(folder, node, false, ret_snapshot, err);
}

void watched_close_gate(struct watched *folder)
{
    const struct map_entry *first = NULL;
    MAP_EACH(item, &folder->settle.tracker.files.by_path) {
        const struct save_file *file = item->value;
        first =
            !first || file->order < ((const struct save_file *)first->value)->order ? item : first;
    }
    const struct node *node = first ? file_tree_find(&folder->tree, first->key) : NULL;
    SCOPED(snapshot_freep) struct snapshot *gate = NULL;
    struct error ignored;
    if (node && open_node(folder, node, true, &gate, &ignored) &&
        snapshot_hold(gate) == SNAPSHOT_LEASED) {
        folder->gate = TAKE(gate);
        str_assign(&folder->gate_path, node->path);
    }
}

void watched_open_gate(struct watched *folder)
{
    snapshot_free(TAKE(folder->gate));
    free(TAKE(folder->gate_path));
}

static bool was_cut(const struct watched *folder, const struct snapshot *snapshot)
{
    static const struct file_ids none;
    VEC_EACH(id, folder->cut ?: &none) {
        if (id->inode == snapshot_file_status(snapshot)->version.inode &&
            id->device == snapshot_device(snapshot)) {
            return true;
        }
    }
    return false;
}

static bool is_open(struct watched *folder, const struct node *node, enum snapshot_hold hold,
                    int64_t now_ms)
{
    if (hold != SNAPSHOT_UNLEASED) {
        return hold == SNAPSHOT_BUSY;
    }
    if (!TAKE_AND_SET(folder->has_warned_of_leases, true)) {
        log_warning("%s: no file leases in %s (a network file system, or another user's files), so "
                    "each file is copied before it is sent",
                    folder->label, folder->dir);
    }
    return node->is_unclosed && now_ms - node->changed_ms < UNCLOSED_WAIT_MS;
}

static void look_into(struct watched *folder, struct node *node, struct file_looks *looks,
                      int64_t now_ms)
{
    SCOPED(snapshot_freep) struct snapshot *opened = NULL;
    struct error err;
    if (!is_gated(folder, node) && !open_node(folder, node, false, &opened, &err)) {
        file_tree_set_problem(&folder->tree, node, err.kind == ERROR_NOT_FOUND ? NULL : err.text,
                              now_ms);
        return;
    }
    struct snapshot *snapshot = opened ?: folder->gate;
    file_tree_set_problem(&folder->tree, node, NULL, now_ms);
    file_tree_observe(&folder->tree, node, snapshot_file_status(snapshot), now_ms);
    struct file_look look = {node,
                             .is_open = is_open(folder, node, snapshot_hold(snapshot), now_ms),
                             .was_cut = was_cut(folder, snapshot)};
    int64_t offset;
    look.content = file_content_read(snapshot_begin_read(snapshot, &offset),
                                     node->seen.version.size, look.is_open, &node->content);
    snapshot_end_read(snapshot);
    VEC_PUSH(looks, look);
}

void watched_look(struct watched *folder, int64_t now_ms)
{
    struct file_tree *tree = &folder->tree;
    bool retries = now_ms >= folder->retry_ms || folder->settle.has_ended;
    folder->retry_ms = retries ? now_ms + PROBLEM_RETRY_MS : folder->retry_ms;
    for (size_t i = 0; retries && i < tree->pending.len; i++) {
        if (tree->pending.items[i]->problem) {
            file_tree_touch(tree, tree->pending.items[i]);
        }
    }
    /* A close raises its event before the file can be leased, and on some file systems none. */
    VEC_EACH(node, &folder->settle.open) {
        if (!(*node)->habit.is_sure) {
            file_tree_touch(tree, *node);
        }
    }
    struct file_looks looks = {0};
    for (size_t i = 0; folder->has_saves && i < tree->touched.len; i++) {
        struct node *node = tree->touched.items[i];
        node->changed_ms = MIN(node->changed_ms, now_ms);
        if (settle_wants_look(node)) {
            look_into(folder, node, &looks, now_ms);
        }
    }
    if (folder->has_saves) {
        settle_note(&folder->settle, &looks, scanner_finished(folder->scanner), now_ms);
    }
    free(looks.items);
    scanner_finished(folder->scanner)->len = 0;
    file_tree_sweep(tree);
}

bool watched_has_content(struct watched *folder, const struct node *node, const struct entry *entry)
{
    if (node->seen.type != entry->type || entry->type != ENTRY_FILE) {
        return node->seen.type == entry->type &&
               (entry->type == ENTRY_DIR || str_eq(node->target, entry->target));
    }
    SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
    struct error ignored;
    uint32_t crc;
    return entry->has_crc && node->seen.version.size == entry->size &&
           open_node(folder, node, false, &snapshot, &ignored) &&
           snapshot_crc32c(snapshot, entry->size, &crc, &ignored) && crc == entry->crc32c;
}

const struct node *watched_find_problem(const struct watched *folder)
{
    VEC_EACH(node, &folder->tree.pending) {
        if ((*node)->problem) {
            return *node;
        }
    }
    return NULL;
}

char *watched_describe(const struct watched *folder, const char *path, const char *what)
{
    SCOPED(freep) char *name = path ? utf8_printable(*path ? path : folder->dir) : NULL;
    return name ? xasprintf("%s %s", name, what) : xstrdup(what);
}
