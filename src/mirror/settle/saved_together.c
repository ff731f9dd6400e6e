#include "mirror/settle/saved_together.h"

#include <string.h>

#include "base/str.h"
#include "base/units.h"
#include "mirror/naming/save_name.h"

#define WAIT_MS (10 * SECOND_MS)
#define MIN_BYTES (64 * KIB)

enum { MAX_MATES = 64 };

static bool is_ours_like(const struct node *old, const struct node *node)
{
    return !old->foreign || node_is_ours(old, save_name_named_rank(node->path));
}

bool saved_together_last_time(const struct node *a, const struct node *b)
{
    if (!a->counted || !b->counted || !is_ours_like(a, b) || !is_ours_like(b, a)) {
        return false;
    }
    return llabs(a->stored->mtime_ns / 1000000 - b->stored->mtime_ns / 1000000) <=
           SAVED_TOGETHER_WINDOW_MS;
}

static const char *suffix_of(const struct node *node)
{
    return strrchr(node_name(node), '.') ?: "";
}

/* Whether the last save wrote `mate` after `node`. */
static bool followed(const struct node *mate, const struct node *node)
{
    if (mate == node || !saved_together_last_time(node, mate) || strstr(node_name(mate), "best") ||
        (mate->serial && !node->serial) || mate->stored->mtime_ns < node->stored->mtime_ns) {
        return false;
    }
    return str_eq(suffix_of(mate), suffix_of(node)) ||
           (mate->stored->mtime_ns > node->stored->mtime_ns &&
            (mate->stored->checked || mate->stored->size >= MIN_BYTES));
}

static int64_t idle_timeout_ms(const struct node *mate, const struct node *node)
{
    return WAIT_MS + 2 * ((mate->stored->mtime_ns - node->stored->mtime_ns) / 1000000);
}

/* The files beside `node` that we saw last. */
struct neighbours {
    const struct node *items[MAX_MATES];
    size_t len;
    bool are_all;
    bool include_node;
};

static struct neighbours neighbours_of(const struct node *node)
{
    struct neighbours near = {0};
    const struct node *other = node->parent->first;
    for (; other && !other->growth && near.len < MAX_MATES; other = other->next) {
        near.items[near.len++] = other;
        near.include_node |= other == node;
    }
    near.are_all = !other || other->growth;
    return near;
}

static bool awaits_fixed(const struct neighbours *near, const struct node *node, int64_t now_ms)
{
    VEC_EACH(item, near) {
        const struct node *mate = *item;
        if (!followed(mate, node)) {
            continue;
        }
        int64_t written_ns = mate->seen.stamp.mtime_ns;
        bool is_behind = written_ns == mate->stored->mtime_ns ||
                         (mate->stored->mtime_ns > node->stored->mtime_ns &&
                          written_ns < node->seen.stamp.mtime_ns);
        /* If only this file is being rewritten, again and again, then it is no set after all. */
        int64_t from_ms = mate->slot ? node->changed_ms : node->since_ms;
        int64_t wait_ms = idle_timeout_ms(mate, node);
        if ((is_behind || mate->seen.type == ENTRY_NONE) && now_ms - from_ms < wait_ms &&
            now_ms - node->since_ms < wait_ms + SAVED_TOGETHER_WINDOW_MS) {
            return true;
        }
    }
    return false;
}

static bool are_alike(const struct node *a, const struct node *b)
{
    SCOPED(freep) char *a_shape = frameworks_shape(node_name(a));
    SCOPED(freep) char *b_shape = frameworks_shape(node_name(b));
    return str_eq(a_shape, b_shape);
}

static const struct node *find_previous(const struct neighbours *near, const struct node *node)
{
    const struct node *previous = NULL;
    VEC_EACH(other, near) {
        if ((*other)->counted && is_ours_like(*other, node) &&
            strverscmp((*other)->path, node->path) < 0 &&
            (!previous || strverscmp((*other)->path, previous->path) > 0) &&
            are_alike(*other, node)) {
            previous = *other;
        }
    }
    return previous;
}

static bool has_successor(const struct neighbours *near, const struct node *mate, uint32_t serial)
{
    VEC_EACH(other, near) {
        if ((*other)->serial == serial && node_is_data(*other) && are_alike(*other, mate)) {
            return true;
        }
    }
    return false;
}

static bool awaits_numbered(const struct neighbours *near, const struct node *node, int64_t now_ms)
{
    const struct node *previous = find_previous(near, node);
    VEC_EACH(mate, near) {
        if (previous && (*mate)->serial == previous->serial && followed(*mate, previous) &&
            now_ms - node->changed_ms < idle_timeout_ms(*mate, previous) &&
            !has_successor(near, *mate, node->serial)) {
            return true;
        }
    }
    return false;
}

bool saved_together_is_awaited(const struct node *node, int64_t now_ms)
{
    if (node->parent->frameworks) {
        return false;
    }
    struct neighbours near = neighbours_of(node);
    if (!node->counted) {
        return node->serial && near.include_node && awaits_numbered(&near, node, now_ms);
    }
    /* Too many fixed names are a collection, not a set. */
    return near.are_all && node->seen.stamp.mtime_ns != node->stored->mtime_ns &&
           awaits_fixed(&near, node, now_ms);
}
