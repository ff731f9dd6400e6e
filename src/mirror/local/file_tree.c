#include "mirror/local/file_tree.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/naming/save_name.h"

#define GROWTH_STEP_BYTES MIB
#define SHRUNK_FROM_BYTES (64 * KIB)
#define PAUSE_MS (2 * SECOND_MS)
#define REOPEN_NS (SECOND_MS / 2 * 1000000)
#define SERIES_GAP_MS (10 * SECOND_MS)

enum { MAX_SERIES = 1024, STUB_BYTES = 16 };

struct series {
    int64_t since_ms;
    int64_t missed_ms;
    uint16_t missed;
};

bool file_version_equal(const struct file_version *a, const struct file_version *b)
{
    return a->inode == b->inode && a->size == b->size && a->mtime_ns == b->mtime_ns &&
           a->ctime_ns == b->ctime_ns;
}

const char *node_name(const struct node *node)
{
    return path_base(node->path);
}

bool node_is_data(const struct node *node)
{
    return node->seen.type == ENTRY_FILE && node->growth == GROWTH_NONE;
}

bool node_is_member(const struct node *node)
{
    return node_is_data(node) || node->seen.type == ENTRY_LINK;
}

bool node_is_ours(const struct node *old, long rank)
{
    return !old->foreign ||
           (old->inherited && rank >= 0 && save_name_named_rank(old->path) == rank);
}

bool node_is_removal(const struct node *node)
{
    return node->seen.type == ENTRY_NONE && node->held && node->stored;
}

bool node_is_late(const struct node *node)
{
    bool has_content = node->seen.type == ENTRY_FILE || node->seen.type == ENTRY_LINK;
    return node->problem || (has_content && !node->set_aside);
}

bool node_has_shrunk(const struct node *node)
{
    return node->format == CHECKPOINT_UNKNOWN && !node->renamed && node->counted &&
           node->stored->size >= SHRUNK_FROM_BYTES && node->seen.stamp.size < node->stored->size;
}

bool node_is_torn(const struct node *node)
{
    /* A writer's first step in place leaves too little for any format to be known. */
    bool had_format = node->stored && node->stored->checked;
    bool is_stub = node->format == CHECKPOINT_UNKNOWN && node->seen.stamp.size < STUB_BYTES;
    return node->format == CHECKPOINT_TORN || (had_format && is_stub) ||
           (node->seen.stamp.size == 0 && node->stored && node->stored->size > 0 &&
            frameworks_is_text_pointer(node_name(node)));
}

static struct node *node_new(const char *path)
{
    size_t size = strlen(path) + 1;
    struct node *node = xcalloc(1, sizeof(*node) + size);
    memcpy(node->path, path, size);
    return node;
}

static void node_free(void *arg)
{
    struct node *node = arg;
    free(node->target);
    free(node->problem);
    free(node);
}

void file_tree_init(struct file_tree *folder, struct manifest *manifest)
{
    *folder = (struct file_tree){.manifest = manifest, .root = node_new(""), .died_ms = NEVER_MS};
    folder->root->seen.type = ENTRY_DIR;
    map_put(&folder->nodes, "", folder->root);
}

void file_tree_done(struct file_tree *folder)
{
    map_done_with(&folder->nodes, node_free);
    map_done(&folder->pointers);
    map_done_with(&folder->series, free);
    free(folder->pending.items);
    *folder = (struct file_tree){0};
}

struct node *file_tree_find(const struct file_tree *folder, const char *path)
{
    return map_get(&folder->nodes, path);
}

struct node *file_tree_child(const struct file_tree *folder, const struct node *parent,
                             const char *name)
{
    SCOPED(freep) char *path = path_join(parent->path, name);
    return file_tree_find(folder, path);
}

struct node *file_tree_resolve(const struct file_tree *folder, const struct node *pointer)
{
    SCOPED(freep) char *joined = xasprintf("/%s/%s", pointer->parent->path, pointer->target);
    SCOPED(freep) char *clean = path_clean(joined);
    /* An absolute target is as the script sees it, which is most likely beside the link. */
    return pointer->target[0] == '/' ? file_tree_child(folder, pointer->parent, path_base(clean))
                                     : file_tree_find(folder, clean + 1);
}

static void attach(struct node *node)
{
    struct node *parent = node->parent;
    node->previous = node->growth == GROWTH_NONE ? NULL : parent->last;
    node->next = node->growth == GROWTH_NONE ? parent->first : NULL;
    *(node->previous ? &node->previous->next : &parent->first) = node;
    *(node->next ? &node->next->previous : &parent->last) = node;
}

static void detach(struct node *node)
{
    *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
    *(node->next ? &node->next->previous : &node->parent->last) = node->previous;
}

static void set_pending(struct file_tree *folder, struct node *node, bool pending, int64_t now_ms)
{
    if (pending && !node->slot) {
        VEC_PUSH(&folder->pending, node);
        node->slot = (uint32_t)folder->pending.len;
        node->since_ms = node->changed_ms = node->grew_ms = now_ms;
        node->grown_size = 0;
        node->rewrites = 0;
        node->verdict = VERDICT_WAIT;
    } else if (!pending && node->slot) {
        struct node *moved = folder->pending.items[--folder->pending.len];
        folder->pending.items[node->slot - 1] = moved;
        moved->slot = node->slot;
        node->slot = 0;
    }
}

static bool differs(const struct file_tree *folder, const struct node *node)
{
    const struct file_status *seen = &node->seen;
    if (seen->type == ENTRY_NONE || node->problem) {
        return true;
    }
    if (!folder->manifest) {
        return seen->type == ENTRY_FILE &&
               !(node->held && file_version_equal(&seen->stamp, &node->held_version));
    }
    if (!node->held || node->stored->type != seen->type) {
        return true;
    }
    if (seen->type == ENTRY_DIR) {
        return seen->mode != node->stored->mode || seen->stamp.mtime_ns != node->stored->mtime_ns;
    }
    return !file_version_equal(&seen->stamp, &node->held_version);
}

static void review(struct file_tree *folder, struct node *node, int64_t now_ms)
{
    set_pending(folder, node, node->parent ? differs(folder, node) : node->problem != NULL, now_ms);
}

struct node *file_tree_ensure(struct file_tree *folder, const char *path)
{
    struct node *node = file_tree_find(folder, path);
    if (node) {
        return node;
    }
    const char *name = path_base(path);
    SCOPED(freep) char *parent_path = xstrndup(path, name == path ? 0 : (size_t)(name - path) - 1);
    node = node_new(path);
    node->parent = file_tree_ensure(folder, parent_path);
    node->stored = folder->manifest ? manifest_get(folder->manifest, path) : NULL;
    node->growth = frameworks_growth(name);
    node->temporary = node->parent->temporary || frameworks_is_temporary(name);
    node->serial = frameworks_serial(name);
    node->frameworks = frameworks_of_data(node_name(node->parent), name);
    node->parent->frameworks |= node->frameworks;
    attach(node);
    map_put(&folder->nodes, path, node);
    set_pending(folder, node, true, 0);
    return node;
}

static void note_missed(struct file_tree *folder, const struct node *node, int64_t now_ms)
{
    if (folder->series.len >= MAX_SERIES) {
        map_done_with(&folder->series, free);
    }
    SCOPED(freep) char *shape = frameworks_shape(node->path);
    struct series *series = map_get(&folder->series, shape);
    if (!series) {
        series = xcalloc(1, sizeof(*series));
        map_put(&folder->series, shape, series);
    }
    if (series->missed == 0 || now_ms - series->missed_ms > SERIES_GAP_MS) {
        *series = (struct series){.since_ms = node->since_ms};
    }
    series->missed_ms = now_ms;
    series->missed = (uint16_t)MIN(series->missed + 1, UINT16_MAX);
}

/* A writer that deletes each save before it has settled is like one that rewrites a single file. */
static void join_series(struct file_tree *folder, struct node *node, int64_t now_ms)
{
    SCOPED(freep) char *shape = folder->series.len > 0 ? frameworks_shape(node->path) : NULL;
    const struct series *series = shape ? map_get(&folder->series, shape) : NULL;
    if (series && now_ms - series->missed_ms <= SERIES_GAP_MS) {
        node->since_ms = MIN(node->since_ms, series->since_ms);
        node->rewrites = MAX(node->rewrites, series->missed);
    }
}

static void note_version(struct file_tree *folder, struct node *node,
                         const struct file_status *before, int64_t changed_ms)
{
    int64_t size = node->seen.stamp.size;
    if (before->type == ENTRY_NONE) {
        node->since_ms = node->grew_ms = changed_ms;
        join_series(folder, node, changed_ms);
    } else if (size <= before->stamp.size && !node->unclosed && node->rewrites < UINT16_MAX) {
        node->rewrites++;
    }
    if (changed_ms - node->changed_ms > PAUSE_MS) {
        node->grew_ms = changed_ms;
    }
    if (size < before->stamp.size || size >= node->grown_size + GROWTH_STEP_BYTES) {
        node->grew_ms = changed_ms;
        node->grown_size = size;
    }
}

bool file_tree_observe(struct file_tree *folder, struct node *node, const struct file_status *seen,
                       int64_t changed_ms)
{
    if (seen->type == node->seen.type && seen->mode == node->seen.mode &&
        file_version_equal(&seen->stamp, &node->seen.stamp)) {
        return false;
    }
    if (seen->type != ENTRY_DIR) {
        for (struct node *child = node->first; child; child = child->next) {
            file_tree_observe(folder, child, &(struct file_status){0}, changed_ms);
        }
    }
    if (seen->type == ENTRY_NONE) {
        if (node_is_data(node) && !node->held && !node->temporary) {
            note_missed(folder, node, changed_ms);
        }
        file_tree_set_target(folder, node, NULL);
    }
    struct file_status before = TAKE_AND_SET(node->seen, *seen);
    if (!node->slot) {
        before.stamp.size = -1; /* the first change after a commit is no rewrite */
    }
    free(TAKE(node->problem));
    node->probed = node->writing = node->doubted = node->set_aside = node->outdated = false;
    node->format = CHECKPOINT_UNKNOWN;
    review(folder, node, changed_ms);
    if (seen->type != ENTRY_NONE) {
        note_version(folder, node, &before, changed_ms);
    }
    node->changed_ms = changed_ms;
    return true;
}

void file_tree_note_writes(struct node *node, int count)
{
    int64_t before_ns = node->ended_ns ?: node->stored ? node->stored->mtime_ns : 0;
    int64_t now_ns = node->seen.stamp.mtime_ns;
    if (node->seen.type != ENTRY_FILE || now_ns == node->ended_ns) {
        return;
    }
    int64_t gap_ns = before_ns > 0 && now_ns > before_ns ? (now_ns - before_ns) / count : 0;
    /* A writer may open a file several times to add to it, or to set its time. */
    bool goes_on = node->ended_ns && gap_ns < REOPEN_NS &&
                   (!node->stored || node->seen.stamp.size > node->ended_size);
    node->gap_ns = goes_on ? node->gap_ns : gap_ns;
    node->ended_ns = now_ns;
    node->ended_size = node->seen.stamp.size;
}

void file_tree_set_target(struct file_tree *folder, struct node *node, char *target)
{
    if (target) {
        map_put(&folder->pointers, node->path, node);
    } else if (node->target) {
        map_remove(&folder->pointers, node->path);
    }
    free(TAKE_AND_SET(node->target, target));
}

void file_tree_set_problem(struct file_tree *folder, struct node *node, const char *problem,
                           int64_t now_ms)
{
    str_assign(&node->problem, problem);
    review(folder, node, now_ms);
}

static void count_held(const struct node *node, bool add)
{
    for (struct node *parent = node->parent; parent; parent = parent->parent) {
        parent->held_files = add ? parent->held_files + 1 : parent->held_files - 1;
    }
}

/* With another number of hosts, the ranks are spread otherwise. */
static bool is_foreign(const struct file_tree *folder, const struct node *node)
{
    const struct entry *stored = node->stored;
    return stored->host != folder->host ||
           (stored->hosts != folder->hosts && save_name_has_rank(node->path));
}

void file_tree_hold(struct file_tree *folder, struct node *node, const struct file_version *stamp,
                    int64_t now_ms)
{
    node->stored = folder->manifest ? manifest_get(folder->manifest, node->path) : NULL;
    node->held = stamp && (node->stored || !folder->manifest);
    node->held_version = stamp ? *stamp : (struct file_version){0};
    node->foreign = node->held && node->stored && is_foreign(folder, node);
    node->inherited = node->foreign && node->stored->hosts != folder->hosts;
    bool counts = node->held && node->growth == GROWTH_NONE && node->stored &&
                  node->stored->type == ENTRY_FILE;
    if (counts != node->counted) {
        node->counted = counts;
        count_held(node, counts);
    }
    if (counts && folder->series.len > 0) {
        SCOPED(freep) char *shape = frameworks_shape(node->path);
        free(map_remove(&folder->series, shape));
    }
    set_pending(folder, node, false, now_ms);
    review(folder, node, now_ms);
}

static bool is_forgotten(const struct file_tree *folder, const struct node *node)
{
    return node->seen.type == ENTRY_NONE && !node->first && !(node->held && folder->manifest);
}

void file_tree_sweep(struct file_tree *folder)
{
    /* A folder goes in the pass after its content. */
    for (size_t before = 0; before != folder->pending.len;) {
        before = folder->pending.len;
        for (size_t i = before; i-- > 0;) {
            struct node *node = folder->pending.items[i];
            if (is_forgotten(folder, node)) {
                set_pending(folder, node, false, 0);
                detach(node);
                node_free(map_remove(&folder->nodes, node->path));
            }
        }
    }
}
