#include "mirror/settle/save_complete.h"

#include <string.h>

#include "base/str.h"
#include "mirror/naming/save_name.h"

static const struct node *find_marker(const struct file_tree *folder, const struct node *dir,
                                      const char *name)
{
    const char *beside = str_after(name, "../");
    const struct node *home = beside ? dir->parent : dir;
    const struct node *marker = home ? file_tree_child(folder, home, beside ?: name) : NULL;
    return marker && marker->seen.type == ENTRY_FILE ? marker : NULL;
}

/* A marker may be left from the last save into the same folder. */
static bool is_stale(const struct node *marker, const struct node *data)
{
    if (marker->seen.stamp.mtime_ns != data->seen.stamp.mtime_ns) {
        return marker->seen.stamp.mtime_ns < data->seen.stamp.mtime_ns;
    }
    return marker->held && !marker->slot && data->held &&
           data->stored->mtime_ns != data->seen.stamp.mtime_ns;
}

/* A series whose earlier saves never had the marker is not that framework's. */
static bool series_lacks(const struct file_tree *folder, const struct node *dir, const char *marker)
{
    const struct node *previous = save_complete_previous(dir, true);
    if (!previous) {
        return false;
    }
    const char *beside = str_after(marker, "../");
    return !file_tree_child(folder, beside ? previous->parent : previous, beside ?: marker);
}

static enum save_state judge_layout(const struct file_tree *folder, const struct node *dir,
                                    const struct framework *layout)
{
    const struct node *marker = find_marker(folder, dir, layout->marker);
    bool changed = false;
    bool proven = false;
    bool stale = false;
    for (const struct node *file = dir->first; file && !file->growth; file = file->next) {
        if (node_is_data(file) && file->frameworks & 1U << (layout - frameworks)) {
            changed |= file->slot != 0;
            proven |= frameworks_match(layout->proof, node_name(file));
            stale |= marker && file->slot && is_stale(marker, file);
        }
    }
    /* The marker may be on another host, and is then awaited in the store. */
    if (layout->is_sharded && folder->hosts > 1 && !(marker && marker->slot)) {
        return SAVE_UNKNOWN;
    }
    if (!changed || (!marker && series_lacks(folder, dir, layout->marker))) {
        return SAVE_UNKNOWN;
    }
    if (marker && !stale) {
        /* One beside the folder is rank 0's, which does not wait for the other ranks. */
        return marker->parent == dir ? SAVE_COMPLETE : SAVE_LIKELY;
    }
    /* A copy of a complete save has its files in any order of time. */
    return proven && (!marker || marker->held) ? SAVE_INCOMPLETE : SAVE_SUSPECT;
}

enum save_state save_complete_by_layout(const struct file_tree *folder, const struct node *dir)
{
    enum save_state worst = SAVE_UNKNOWN;
    for (const struct framework *layout = frameworks; layout->framework; layout++) {
        if (dir->frameworks & 1U << (layout - frameworks)) {
            enum save_state state = judge_layout(folder, dir, layout);
            worst = MAX(worst, state);
        }
    }
    return worst;
}

bool save_complete_lacks_index(const struct file_tree *folder, const struct node *file)
{
    SCOPED(freep) char *name = frameworks_index_of(node_name(file));
    if (!name) {
        return false;
    }
    const struct node *index = find_marker(folder, file->parent, name);
    return !index || (index->held && !index->slot && is_stale(index, file));
}

static bool is_in_series(const struct node *node, const char *shape)
{
    if (!node->serial || !(node->first || node->seen.type == ENTRY_DIR)) {
        return false;
    }
    SCOPED(freep) char *own = frameworks_shape(node_name(node));
    return str_eq(own, shape);
}

const struct node *save_complete_previous(const struct node *dir, bool committed)
{
    SCOPED(freep) char *shape = dir->serial ? frameworks_shape(node_name(dir)) : NULL;
    const struct node *previous = NULL;
    for (const struct node *other = shape ? dir->parent->first : NULL; other && !other->growth;
         other = other->next) {
        if ((committed ? other->held_files > 0 : other->seen.type == ENTRY_DIR) &&
            strverscmp(other->path, dir->path) < 0 &&
            (!previous || strverscmp(other->path, previous->path) > 0) &&
            is_in_series(other, shape)) {
            previous = other;
        }
    }
    return previous;
}

bool save_complete_has_next(const struct node *dir)
{
    SCOPED(freep) char *shape = dir->serial ? frameworks_shape(node_name(dir)) : NULL;
    for (const struct node *other = shape ? dir->parent->first : NULL; other && !other->growth;
         other = other->next) {
        if (other->seen.type == ENTRY_DIR && strverscmp(other->path, dir->path) > 0 &&
            is_in_series(other, shape)) {
            return true;
        }
    }
    return false;
}

enum { MAX_RANKS = 64 }; /* on one host */

struct content {
    struct map names;
    struct map shapes;
    VEC(long) ranks; /* in the names of the files that this host writes */
};

static void content_done(struct content *content)
{
    map_done(&content->names);
    map_done(&content->shapes);
    free(content->ranks.items);
}

static void add_rank(struct content *content, long rank)
{
    bool is_new = rank >= 0;
    VEC_EACH(known, &content->ranks) {
        is_new &= *known != rank;
    }
    if (is_new && content->ranks.len < MAX_RANKS) {
        VEC_PUSH(&content->ranks, rank);
    }
}

static bool is_ours(const struct node *node, const struct content *ours)
{
    bool found = !node->foreign;
    VEC_EACH(rank, &ours->ranks) {
        found = found || node_is_ours(node, *rank);
    }
    return found;
}

static void collect(const struct node *dir, size_t skip, const struct content *ours,
                    struct content *content)
{
    for (const struct node *node = dir->first; node && !node->growth; node = node->next) {
        if (node->first) {
            collect(node, skip, ours, content);
        } else if (!node->temporary && (node_is_data(node) || node->counted) &&
                   is_ours(node, ours)) {
            SCOPED(freep) char *shape = frameworks_shape(node->path + skip);
            map_put(&content->names, node->path + skip, NULL);
            map_put(&content->shapes, shape, NULL);
            add_rank(content, save_name_named_rank(node->path));
        }
    }
}

static bool is_strict_subset(const struct map *part, const struct map *whole)
{
    MAP_EACH(item, part) {
        if (!map_has(whole, item->key)) {
            return false;
        }
    }
    return part->len < whole->len;
}

bool save_complete_is_part_of(const struct node *dir, const struct node *previous)
{
    SCOPED(content_done) struct content ours = {0};
    SCOPED(content_done) struct content theirs = {0};
    collect(dir, strlen(dir->path), &ours, &ours);
    collect(previous, strlen(previous->path), &ours, &theirs);
    /* Shapes serve names that carry the step; names serve numbered shards. */
    return is_strict_subset(&ours.shapes, &theirs.shapes) ||
           is_strict_subset(&ours.names, &theirs.names);
}
