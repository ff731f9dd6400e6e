#include "host/input/input_links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"

#define SEARCH_TIMEOUT_MS MINUTE_MS
#define MOUNTS_MAX_BYTES (16 * MIB)

/* For what is mounted inside the stand-in, and again for the targets of its links. */
enum { MOUNTS_MAX = 64 };

struct builder {
    const struct input_links_options *options;
    struct progress *progress;
    int64_t search_until_ms;
    char *mounted_root;  /* where the script sees the targets, each below it at its own path */
    struct map targets;  /* paths without links */
    struct strv entered; /* the source, and the folders behind the links that lead to this one */
    json_t *mounts;      /* pairs of a source and a target */
};

/* The source, or a folder that a link in it leads to. */
struct root {
    const char *path;
    struct map affected; /* the folders in it with a link that would break, at any depth */
};

static void builder_done(struct builder *builder)
{
    free(builder->mounted_root);
    map_done(&builder->targets);
    strv_done(&builder->entered);
    json_decref(builder->mounts);
}

static void root_done(struct root *root)
{
    map_done(&root->affected);
}

/* Whether a link with this text, `depth` folders below a root, stays there wherever the root is. */
static bool stays_inside(const char *text, size_t depth)
{
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, text, "/");
    VEC_EACH(part, &parts) {
        if (str_eq(*part, "..")) {
            if (depth-- == 0) {
                return false;
            }
        } else if (!str_eq(*part, ".")) {
            depth = 0; /* this part may be a link, from which ".." leads anywhere */
        }
    }
    return *text != '/';
}

static bool would_break(const struct builder *builder, const char *path, size_t depth)
{
    SCOPED(freep) char *text = fs_readlink(AT_FDCWD, path);
    return text && (*text != '/' || builder->options->in_container) && !stays_inside(text, depth) &&
           fs_exists(path);
}

static unsigned char type_of(const char *dir, const struct dirent *entry)
{
    if (entry->d_type != DT_UNKNOWN) {
        return entry->d_type;
    }
    SCOPED(freep) char *path = path_join(dir, entry->d_name);
    struct stat st;
    return lstat(path, &st) == 0 ? (unsigned char)IFTODT(st.st_mode) : DT_UNKNOWN;
}

/* Returns whether `dir` is affected. Unlike tree_walk this reads only names, which matters for a
 * million files on a network. A folder that cannot be read is left to the script to complain of. */
static bool search(struct builder *builder, struct root *root, const char *dir, size_t depth)
{
    DIR *stream = depth < TREE_MAX_DEPTH ? opendir(dir) : NULL;
    bool is_affected = false;
    for (const struct dirent *entry; stream && !builder->progress->cancelled &&
                                     clock_now_ms() < builder->search_until_ms &&
                                     (entry = readdir(stream));) {
        unsigned char type = type_of(dir, entry);
        if ((type == DT_DIR && path_is_confined(entry->d_name)) ||
            (type == DT_LNK && !is_affected)) {
            SCOPED(freep) char *path = path_join(dir, entry->d_name);
            is_affected |= type == DT_DIR ? search(builder, root, path, depth + 1)
                                          : would_break(builder, path, depth);
        }
    }
    if (stream) {
        closedir(stream);
    }
    if (is_affected) {
        map_put(&root->affected, dir, NULL);
    }
    progress_touch(builder->progress);
    return is_affected;
}

static bool search_root(struct builder *builder, struct root *root)
{
    builder->search_until_ms = clock_now_ms() + SEARCH_TIMEOUT_MS;
    bool is_affected = search(builder, root, root->path, 0);
    if (clock_now_ms() >= builder->search_until_ms) {
        log_warning("only a part of %s was searched for links within %s; in the rest, a link that "
                    "leads out of it may not work",
                    root->path, units_time(SEARCH_TIMEOUT_MS).text);
    }
    return is_affected;
}

static bool make_link(const char *text, const char *place, struct error *err)
{
    return symlink(text, place) == 0 || error_errno(err, errno, "create the link %s", place);
}

static bool link_to_mount(struct builder *builder, const char *real, const char *place,
                          struct error *err)
{
    SCOPED(freep) char *text = path_join(builder->mounted_root, real + 1);
    return make_link(text, place, err);
}

/* JSON holds only UTF-8, and a path need not be that. */
static bool add_mount(struct builder *builder, const char *source, const char *target)
{
    json_t *pair = json_pack("[ss]", source, target);
    return pair && json_array_append_new(builder->mounts, pair) == 0;
}

static bool fill(struct builder *builder, const struct root *root, const char *dir,
                 const char *place, size_t depth, struct error *err);

/* Such a link leads back to itself, so following it would never end. */
static bool is_circular(const struct builder *builder, const char *link, const char *real)
{
    bool found = path_below(link, real) || builder->entered.len >= MOUNTS_MAX;
    VEC_EACH(folder, &builder->entered) {
        found |= path_below(*folder, real) != NULL;
    }
    return found;
}

static bool add_link(struct builder *builder, const char *path, const char *place, size_t depth,
                     struct error *err)
{
    SCOPED(freep) char *text = fs_readlink(AT_FDCWD, path);
    SCOPED(freep) char *real = realpath(path, NULL);
    if (!text || !real || str_eq(real, "/") || stays_inside(text, depth)) {
        return !text || make_link(text, place, err);
    }
    SCOPED(root_done) struct root other = {.path = real};
    if (!fs_is_dir(real) || is_circular(builder, path, real) || !search_root(builder, &other)) {
        map_put(&builder->targets, real, NULL);
        return link_to_mount(builder, real, place, err);
    }
    strv_add(&builder->entered, real);
    bool ok = fill(builder, &other, real, place, 0, err);
    builder->entered.len--;
    free(TAKE(builder->entered.items[builder->entered.len]));
    return ok;
}

/* A file, or a folder with no such link, is mounted while mounts are left. After that a file
 * becomes a link too, but a folder never does, since a script that walks a tree would not enter
 * it. */
static bool add_entry(struct builder *builder, const struct root *root, const char *path,
                      const char *place, size_t depth, struct error *err)
{
    struct stat st;
    if (lstat(path, &st) < 0) {
        return true;
    }
    if (S_ISLNK(st.st_mode)) {
        return add_link(builder, path, place, depth, err);
    }
    bool is_folder = S_ISDIR(st.st_mode);
    if (!map_has(&root->affected, path) && json_array_size(builder->mounts) <= MOUNTS_MAX) {
        SCOPED(freep)
        char *target =
            path_join(builder->options->target, path_below(place, builder->options->stand_in));
        if (add_mount(builder, path, target)) {
            return namespace_make_mount_point(place, is_folder, err);
        }
    }
    if (is_folder && depth < TREE_MAX_DEPTH && access(path, R_OK | X_OK) == 0) {
        return fill(builder, root, path, place, depth + 1, err);
    }
    map_put(&builder->targets, root->path, NULL);
    return link_to_mount(builder, path, place, err);
}

static bool fill(struct builder *builder, const struct root *root, const char *dir,
                 const char *place, size_t depth, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    bool ok = fs_list(dir, &names, err) && fs_mkdirs(place, 0755, err);
    for (size_t i = 0; ok && i < names.len; i++) {
        SCOPED(freep) char *path = path_join(dir, names.items[i]);
        SCOPED(freep) char *inner = path_join(place, names.items[i]);
        progress_touch(builder->progress);
        ok = progress_check(builder->progress, err) &&
             add_entry(builder, root, path, inner, depth, err);
    }
    return ok;
}

/* The start of `path`, up to that many parts. */
static char *shortened(const char *path, size_t parts)
{
    const char *end = path;
    for (; parts > 0 && *end; parts--) {
        end = strchrnul(end + 1, '/');
    }
    return xstrndup(path, (size_t)(end - path));
}

static bool lists_a_parent(const struct map *paths, const char *path)
{
    SCOPED(freep) char *parent = path_dir(path);
    return !str_eq(parent, path) && (map_has(paths, parent) || lists_a_parent(paths, parent));
}

/* Mounts the targets one by one if they are few, and else the deepest folders that hold them. */
static bool mount_targets(struct builder *builder, struct error *err)
{
    SCOPED(map_done) struct map chosen = {0};
    for (size_t parts = 1; parts <= TREE_MAX_DEPTH; parts++) {
        SCOPED(map_done) struct map finer = {0};
        bool is_cut = false;
        MAP_EACH(target, &builder->targets) {
            SCOPED(freep) char *start = shortened(target->key, parts);
            if (!lists_a_parent(&builder->targets, start)) {
                is_cut |= !str_eq(start, target->key);
                map_put(&finer, start, NULL);
            }
        }
        if (finer.len > MOUNTS_MAX && parts > 1) {
            break;
        }
        map_done(&chosen);
        chosen = TAKE_AND_SET(finer, (struct map){0});
        if (!is_cut) {
            break;
        }
    }
    MAP_EACH(path, &chosen) {
        SCOPED(freep) char *target = path_join(builder->mounted_root, path->key + 1);
        if (!add_mount(builder, path->key, target)) {
            return error_set(err, ERROR_INVALID, "the name %s is not UTF-8; rename it", path->key);
        }
        if (!namespace_make_mount_point(target, fs_is_dir(path->key), err)) {
            return false;
        }
    }
    return true;
}

static char *mounts_file(const char *stand_in)
{
    return xasprintf("%s.json", stand_in);
}

bool input_links_prepare(const struct input_links_options *options, struct progress *progress,
                         struct error *err)
{
    SCOPED(freep) char *source = realpath(options->source, NULL);
    SCOPED(builder_done)
    struct builder builder = {options, progress, .mounts = json_array(),
                              .mounted_root = xasprintf("%s.targets", options->stand_in)};
    SCOPED(root_done) struct root root = {.path = source};
    if (!source || !search_root(&builder, &root)) {
        return progress_check(progress, err);
    }
    SCOPED(freep) char *file = mounts_file(options->stand_in);
    strv_add(&builder.entered, source);
    add_mount(&builder, options->stand_in, options->target);
    return fill(&builder, &root, source, options->stand_in, 0, err) &&
           mount_targets(&builder, err) && json_write(file, builder.mounts, 0600, err);
}

bool input_links_bind(const char *stand_in, struct namespace_view *view)
{
    SCOPED(freep) char *file = mounts_file(stand_in);
    SCOPED_JSON json_t *mounts = NULL;
    struct error absent;
    json_read(file, MOUNTS_MAX_BYTES, &mounts, &absent);
    size_t i;
    const json_t *pair;
    json_array_foreach(mounts, i, pair) {
        namespace_view_bind(view, json_string_value(json_array_get(pair, 0)),
                            json_string_value(json_array_get(pair, 1)), true);
    }
    return mounts != NULL;
}

static bool mend_link(struct tree_entry *entry, void *source, struct error *err)
{
    SCOPED(freep)
    char *text = S_ISLNK(entry->st.st_mode) ? fs_readlink(entry->dir, entry->name) : NULL;
    size_t depth = 0;
    for (const char *c = entry->path; *c; c++) {
        depth += *c == '/';
    }
    if (!text || *text == '/' || stays_inside(text, depth)) {
        return true;
    }
    SCOPED(freep) char *original = path_join(source, entry->path);
    SCOPED(freep) char *real = realpath(original, NULL);
    return !real ||
           (unlinkat(entry->dir, entry->name, 0) == 0 &&
            symlinkat(real, entry->dir, entry->name) == 0) ||
           error_errno(err, errno, "copy the link %s", original);
}

bool input_links_mend_copy(const char *source, const char *copy, struct error *err)
{
    return tree_walk(copy, mend_link, NULL, (void *)source, err);
}
