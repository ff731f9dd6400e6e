/* object_tree: arranges a listing of objects as files and folders.
 *
 * Keys and ETags lie in a nameless file, which is mapped, so an object takes 24 bytes of memory
 * that the kernel cannot reclaim. Once the tree is built, any thread may read it. */
#pragma once

#include <stdio.h>

#include "base/vec.h"
#include "store/store.h"

enum { OBJECT_TREE_ROOT = 0, OBJECT_TREE_MAX_NODES = 100 * 1000 * 1000 };

#define OBJECT_TREE_MAX_BYTES (INT64_C(64) << 40) /* of one object */

struct object_node {
    uint64_t record; /* where its object is in the file; for a folder, any object below it */
    uint32_t parent;
    uint32_t first_child; /* a folder's children follow each other, ordered by name */
    uint32_t children;
    uint16_t name_at; /* in the record's path */
    uint8_t name_len;
    bool is_folder;
};

/* All zeros to begin with. */
struct object_tree {
    VEC(struct object_node) nodes;
    size_t objects; /* that were added, without folder markers */
    size_t files;
    int64_t bytes; /* of the files */

    FILE *file;
    size_t file_bytes;
    VEC(uint64_t) records;
    const char *mapped;
};

/* The nameless file is made in `dir`. */
bool object_tree_init(struct object_tree *tree, const char *dir, struct error *err);
void object_tree_done(struct object_tree *tree);

/* `path` is the object's place in the tree. A key that ends in a slash marks a folder. */
bool object_tree_add(struct object_tree *tree, const char *key, const char *path,
                     const struct store_object *object, struct error *err);

/* Call it once, after the last object_tree_add. With `chosen`, the tree has only those `count`
 * objects, numbered in the order of their keys. Two keys that need one name are ERROR_INVALID. */
bool object_tree_build(struct object_tree *tree, const size_t *chosen, size_t count,
                       struct error *err);

bool object_tree_find(const struct object_tree *tree, uint32_t folder, const char *name,
                      uint32_t *ret_node);

/* Of `name_len` bytes, with no NUL after them. */
const char *object_tree_name(const struct object_tree *tree, uint32_t node);

const char *object_tree_key(const struct object_tree *tree, uint32_t node);
int64_t object_tree_size(const struct object_tree *tree, uint32_t node);
int64_t object_tree_modified_ms(const struct object_tree *tree, uint32_t node);
struct store_object object_tree_object(const struct object_tree *tree, uint32_t node);
