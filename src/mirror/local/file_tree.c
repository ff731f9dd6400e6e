#include "mirror/local/file_tree.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"

bool file_version_same_content(const struct file_version *a, const struct file_version *b)
{
    return a->inode == b->inode && a->size == b->size && a->mtime_ns == b->mtime_ns;
}

bool file_version_equal(const struct file_version *a, const struct file_version *b)
{
    return file_version_same_content(a, b) && a->ctime_ns == b->ctime_ns;
}

uint32_t node_access(const struct node *node)
{
    uint32_t access = node->seen.mode | 0600;
    for (const struct node *above = node->parent; above->parent; above = above->parent) {
        access &=
            ~((above->seen.mode & 0010 ? 0U : 0070U) | (above->seen.mode & 0001 ? 0U : 0007U));
    }
    return access & 0666;
}

bool node_is_member(const struct node *node)
{
    return node->seen.type == ENTRY_LINK ||
           (node->seen.type == ENTRY_FILE && node->habit.kind == HABIT_SAVE && !node->is_companion);
}

char *node_source(const struct node *node)
{
    for (const struct node *above = node; above; above = above->parent) {
        if (above->source) {
            return path_join(above->source, path_below(node->path, above->path));
        }
    }
    return NULL;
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
    free(node->source);
    free(node->problem);
    free(node);
}

void file_tree_init(struct file_tree *tree)
{
    *tree = (struct file_tree){.root = node_new("")};
    tree->root->seen.type = ENTRY_DIR;
    tree->root->held = tree->root->seen;
    map_put(&tree->nodes, "", tree->root);
}

void file_tree_done(struct file_tree *tree)
{
    map_done_with(&tree->nodes, node_free);
    free(tree->pending.items);
    free(tree->touched.items);
    *tree = (struct file_tree){0};
}

struct node *file_tree_find(const struct file_tree *tree, const char *path)
{
    return map_get(&tree->nodes, path);
}

static void set_pending(struct file_tree *tree, struct node *node, bool is_pending, int64_t now_ms)
{
    if (is_pending && !node->slot) {
        VEC_PUSH(&tree->pending, node);
        node->slot = (uint32_t)tree->pending.len;
        node->since_ms = now_ms;
    } else if (!is_pending && node->slot) {
        struct node *moved = tree->pending.items[--tree->pending.len];
        tree->pending.items[node->slot - 1] = moved;
        moved->slot = node->slot;
        node->slot = 0;
    }
}

static bool differs(const struct node *node)
{
    const struct file_status *seen = &node->seen;
    const struct file_status *held = &node->held;
    if (seen->type == ENTRY_NONE || node->problem || seen->type != held->type ||
        seen->mode != held->mode) {
        return true;
    }
    return seen->type == ENTRY_DIR ? seen->version.mtime_ns != held->version.mtime_ns
                                   : !file_version_equal(&seen->version, &held->version);
}

static void review(struct file_tree *tree, struct node *node, int64_t now_ms)
{
    set_pending(tree, node, differs(node), now_ms);
}

struct node *file_tree_ensure(struct file_tree *tree, const char *path)
{
    struct node *node = file_tree_find(tree, path);
    if (node) {
        return node;
    }
    const char *name = path_base(path);
    SCOPED(freep) char *parent_path = xstrndup(path, name == path ? 0 : (size_t)(name - path) - 1);
    node = node_new(path);
    node->parent = file_tree_ensure(tree, parent_path);
    node->next = TAKE_AND_SET(node->parent->first, node);
    if (node->next) {
        node->next->previous = node;
    }
    map_put(&tree->nodes, path, node);
    set_pending(tree, node, true, 0);
    return node;
}

void file_tree_touch(struct file_tree *tree, struct node *node)
{
    if (!node->is_touched) {
        node->is_touched = true;
        VEC_PUSH(&tree->touched, node);
    }
}

bool file_tree_observe(struct file_tree *tree, struct node *node, const struct file_status *seen,
                       int64_t changed_ms)
{
    if (seen->type == node->seen.type && seen->mode == node->seen.mode &&
        file_version_equal(&seen->version, &node->seen.version)) {
        return false;
    }
    if (seen->type != ENTRY_DIR) {
        for (struct node *child = node->first; child; child = child->next) {
            file_tree_observe(tree, child, &(struct file_status){0}, changed_ms);
        }
    }
    if (node->seen.type == ENTRY_NONE) {
        node->since_ms = changed_ms;
    }
    node->seen = *seen;
    node->changed_ms = changed_ms;
    free(TAKE(node->problem));
    file_tree_touch(tree, node);
    review(tree, node, changed_ms);
    return true;
}

void file_tree_set_problem(struct file_tree *tree, struct node *node, const char *problem,
                           int64_t now_ms)
{
    str_assign(&node->problem, problem);
    review(tree, node, now_ms);
}

void file_tree_hold(struct file_tree *tree, struct node *node, const struct file_status *status,
                    int64_t now_ms)
{
    node->held = *status;
    node->held_ms = now_ms;
    set_pending(tree, node, false, now_ms);
    review(tree, node, now_ms);
}

static bool is_forgotten(const struct node *node)
{
    return node->seen.type == ENTRY_NONE && node->held.type == ENTRY_NONE && !node->first &&
           !node->is_held_loose;
}

void file_tree_sweep(struct file_tree *tree)
{
    VEC_EACH(node, &tree->touched) {
        (*node)->is_touched = (*node)->had_event = false;
    }
    tree->touched.len = 0;
    /* A folder goes in the pass after its content. */
    for (size_t before = 0; before != tree->pending.len;) {
        before = tree->pending.len;
        for (size_t i = before; i-- > 0;) {
            struct node *node = tree->pending.items[i];
            if (is_forgotten(node)) {
                set_pending(tree, node, false, 0);
                *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
                if (node->next) {
                    node->next->previous = node->previous;
                }
                node_free(map_remove(&tree->nodes, node->path));
            }
        }
    }
}
