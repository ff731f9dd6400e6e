#include "host/fastfile/object_tree.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"

struct record {
    int64_t size;
    int64_t modified_ms;
    char texts[]; /* the path, the key and the ETag, each with its NUL */
};

static const struct record *record_at(const struct object_tree *tree, uint64_t offset)
{
    return (const void *)(tree->mapped + offset);
}

static const char *next_text(const char *text)
{
    return text + strlen(text) + 1;
}

static const char *path_at(const struct object_tree *tree, uint64_t offset)
{
    return record_at(tree, offset)->texts;
}

static const char *key_at(const struct object_tree *tree, uint64_t offset)
{
    return next_text(path_at(tree, offset));
}

bool object_tree_init(struct object_tree *tree, const char *dir, struct error *err)
{
    int fd;
    if (!fs_open_nameless(dir, &fd, err)) {
        return false;
    }
    tree->file = mem_checked(fdopen(fd, "w+"));
    return true;
}

void object_tree_done(struct object_tree *tree)
{
    if (tree->mapped) {
        munmap((void *)tree->mapped, tree->file_bytes);
    }
    if (tree->file) {
        fclose(tree->file);
    }
    free(tree->records.items);
    free(tree->nodes.items);
    *tree = (struct object_tree){0};
}

static bool refuse(const char *key, const char *why, struct error *err)
{
    SCOPED(freep) char *printable = utf8_printable(key);
    return error_set(err, ERROR_INVALID, "the key %s %s; rename it, or narrow the URI", printable,
                     why);
}

static bool names_fit(const char *path)
{
    bool fit = strlen(path) < PATH_MAX;
    for (size_t len; fit && *path; path += len + (path[len] == '/')) {
        len = strcspn(path, "/");
        fit = len <= NAME_MAX;
    }
    return fit;
}

bool object_tree_add(struct object_tree *tree, const char *key, const char *path,
                     const struct store_object *object, struct error *err)
{
    bool is_marker = str_ends(key, "/");
    if (is_marker && !*path) {
        return true;
    }
    if (!path_is_confined(path)) {
        return refuse(key, "names no place inside the channel's folder", err);
    }
    if (!names_fit(path)) {
        return refuse(key, "has a name that is too long for a file", err);
    }
    if (object->size < 0 || object->size > OBJECT_TREE_MAX_BYTES) {
        return refuse(key, "has an object larger than any store allows", err);
    }
    if (tree->records.len == OBJECT_TREE_MAX_NODES) {
        return error_set(err, ERROR_INVALID, "there are more than %d objects; narrow the URI",
                         OBJECT_TREE_MAX_NODES);
    }
    SCOPED(buf_done) struct buf record = {0};
    buf_add(&record, &(struct record){object->size, object->modified_ms}, sizeof(struct record));
    const char *const texts[] = {path, key, object->etag};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        buf_add(&record, texts[i], strlen(texts[i]) + 1);
    }
    buf_add(&record, &(int64_t){0}, -record.len % _Alignof(struct record));
    VEC_PUSH(&tree->records, tree->file_bytes);
    tree->file_bytes += record.len;
    tree->objects += !is_marker;
    return fwrite(record.data, record.len, 1, tree->file) == 1 ||
           error_errno(err, errno, "keep the list of objects");
}

static bool map_records(struct object_tree *tree, struct error *err)
{
    if (tree->file_bytes == 0) {
        return true;
    }
    void *mapped = fflush(tree->file) == 0
                       ? mmap(NULL, tree->file_bytes, PROT_READ, MAP_SHARED, fileno(tree->file), 0)
                       : MAP_FAILED;
    if (mapped == MAP_FAILED) {
        return error_errno(err, errno, "keep the list of objects");
    }
    tree->mapped = mapped;
    return true;
}

static int compare_keys(const void *a, const void *b, void *tree)
{
    return strcmp(key_at(tree, *(const uint64_t *)a), key_at(tree, *(const uint64_t *)b));
}

/* A slash sorts before all other bytes, so that a folder's contents follow it without a gap. */
static int rank_of(char c)
{
    return c == '/' ? 1 : c ? (unsigned char)c + 1 : 0;
}

static int compare_paths(const void *a, const void *b, void *tree)
{
    const char *left = path_at(tree, *(const uint64_t *)a);
    const char *right = path_at(tree, *(const uint64_t *)b);
    for (; *left && *left == *right; left++, right++) {
    }
    return rank_of(*left) - rank_of(*right);
}

static void sort_records(struct object_tree *tree,
                         int (*compare)(const void *, const void *, void *))
{
    if (tree->records.len > 1) {
        qsort_r(tree->records.items, tree->records.len, sizeof(uint64_t), compare, tree);
    }
}

static void choose_records(struct object_tree *tree, const size_t *chosen, size_t count)
{
    size_t objects = 0;
    VEC_EACH(record, &tree->records) {
        if (!str_ends(key_at(tree, *record), "/")) {
            tree->records.items[objects++] = *record;
        }
    }
    tree->records.len = objects;
    sort_records(tree, compare_keys);
    SCOPED(freep) uint64_t *all = TAKE(tree->records.items);
    tree->records.len = tree->records.capacity = 0;
    for (size_t i = 0; i < count; i++) {
        VEC_PUSH(&tree->records, all[chosen[i]]);
    }
}

/* Makes a node of the records from *next on that share the name at `name_at`, and moves *next past
 * them. Until a folder is expanded, its `first_child` and `children` count the records below it. */
static bool add_child(struct object_tree *tree, uint32_t parent, size_t name_at, size_t *next,
                      size_t end, struct error *err)
{
    const uint64_t *records = tree->records.items;
    const char *name = path_at(tree, records[*next]) + name_at;
    size_t len = strcspn(name, "/");
    struct object_node node = {.record = records[*next],
                               .parent = parent,
                               .name_at = (uint16_t)name_at,
                               .name_len = (uint8_t)len};
    size_t files = 0;
    uint64_t largest = 0;
    for (; *next < end; ++*next) {
        uint64_t record = records[*next];
        const char *other = path_at(tree, record) + name_at;
        if (strncmp(other, name, len) != 0 || (other[len] && other[len] != '/')) {
            break;
        }
        node.children += other[len] == '/';
        if (other[len] || str_ends(key_at(tree, record), "/")) {
            node.is_folder = true;
        } else if (files++ == 0 || record_at(tree, record)->size > 0) {
            largest = record;
        }
    }
    /* Some tools mark a folder with an empty object of its name. */
    if (node.is_folder ? files > 0 && record_at(tree, largest)->size > 0 : files > 1) {
        return refuse(key_at(tree, largest), "needs the same name as another key", err);
    }
    if (tree->nodes.len == OBJECT_TREE_MAX_NODES) {
        return error_set(err, ERROR_INVALID,
                         "there are more than %d files and folders; narrow the URI",
                         OBJECT_TREE_MAX_NODES);
    }
    node.first_child = (uint32_t)(*next - node.children);
    if (!node.is_folder) {
        tree->files++;
        if (__builtin_add_overflow(tree->bytes, record_at(tree, node.record)->size, &tree->bytes)) {
            tree->bytes = INT64_MAX;
        }
    }
    VEC_PUSH(&tree->nodes, node);
    return true;
}

static bool expand(struct object_tree *tree, uint32_t index, struct error *err)
{
    const struct object_node folder = tree->nodes.items[index];
    size_t name_at = index == OBJECT_TREE_ROOT ? 0 : (size_t)folder.name_at + folder.name_len + 1;
    size_t first = tree->nodes.len;
    size_t end = (size_t)folder.first_child + folder.children;
    for (size_t next = folder.first_child; next < end;) {
        if (!add_child(tree, index, name_at, &next, end, err)) {
            return false;
        }
    }
    tree->nodes.items[index].first_child = (uint32_t)first;
    tree->nodes.items[index].children = (uint32_t)(tree->nodes.len - first);
    return true;
}

bool object_tree_build(struct object_tree *tree, const size_t *chosen, size_t count,
                       struct error *err)
{
    if (!map_records(tree, err)) {
        return false;
    }
    if (chosen) {
        choose_records(tree, chosen, count);
    }
    sort_records(tree, compare_paths);
    VEC_PUSH(&tree->nodes,
             (struct object_node){.children = (uint32_t)tree->records.len, .is_folder = true});
    for (uint32_t i = 0; i < tree->nodes.len; i++) {
        if (tree->nodes.items[i].is_folder && !expand(tree, i, err)) {
            return false;
        }
    }
    free(TAKE(tree->records.items));
    tree->records.len = tree->records.capacity = 0;
    if (tree->mapped) {
        madvise((void *)tree->mapped, tree->file_bytes, MADV_DONTNEED);
    }
    return true;
}

const char *object_tree_name(const struct object_tree *tree, uint32_t node)
{
    return path_at(tree, tree->nodes.items[node].record) + tree->nodes.items[node].name_at;
}

bool object_tree_find(const struct object_tree *tree, uint32_t folder, const char *name,
                      uint32_t *ret_node)
{
    size_t len = strlen(name);
    uint32_t low = tree->nodes.items[folder].first_child;
    for (uint32_t high = low + tree->nodes.items[folder].children; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        size_t other_len = tree->nodes.items[middle].name_len;
        int order = memcmp(name, object_tree_name(tree, middle), MIN(len, other_len))
                        ?: (len > other_len) - (len < other_len);
        if (order == 0) {
            *ret_node = middle;
            return true;
        }
        if (order < 0) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return false;
}

const char *object_tree_key(const struct object_tree *tree, uint32_t node)
{
    return key_at(tree, tree->nodes.items[node].record);
}

int64_t object_tree_size(const struct object_tree *tree, uint32_t node)
{
    const struct object_node *found = &tree->nodes.items[node];
    return found->is_folder ? 0 : record_at(tree, found->record)->size;
}

int64_t object_tree_modified_ms(const struct object_tree *tree, uint32_t node)
{
    return tree->mapped ? record_at(tree, tree->nodes.items[node].record)->modified_ms : 0;
}

struct store_object object_tree_object(const struct object_tree *tree, uint32_t node)
{
    struct store_object object = {.size = object_tree_size(tree, node),
                                  .modified_ms = object_tree_modified_ms(tree, node)};
    snprintf(object.etag, sizeof(object.etag), "%s", next_text(object_tree_key(tree, node)));
    return object;
}
