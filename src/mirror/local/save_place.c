#include "mirror/local/save_place.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/vec.h"
#include "mirror/local/file_content.h"
#include "mirror/naming/frameworks.h"
#include "mirror/naming/save_name.h"
#include "store/store.h"

enum { MAX_ENTRIES = 200000, MAX_PATTERNS = 10000, ONE_SAVE_MS = 500, SETTINGS_BYTES = 65536 };

/* Below /opt/ml. The first is the script's working folder, and SDK v3 uses the second for that.
 * The last stands for the rest, which a script reaches by a path such as ../runs. */
static const char *const roots[] = {"code",        "input/data/code", "model",
                                    "output/data", "output",          "."};
enum { WORKING_FOLDERS = 2 };

static const char checkpoint_words[] = "checkpoint|ckpt|chkpt";
static const char state_words[] = "state|resume|snapshot|save";
static const char save_words[] =
    "checkpoint|ckpt|epoch|step|iter|last|best|snapshot|save|optim|resume";
static const char model_words[] = "model|weight|net|policy|agent|state|param";
static const char download_words[] = "data|cache|download|pretrained|hub|corpus|embedding|feature";
static const char *const download_folders[] = {
    "data",  "datasets",      "cache", "downloads",    "hub",
    "blobs", "site-packages", "venv",  "node_modules", "__pycache__"};
static const char *const unchecked_formats[] = {".ubj", ".xgb",    ".bst",     ".model", ".joblib",
                                                ".pt",  ".pth",    ".msgpack", ".ckpt",  ".distcp",
                                                ".pkl", ".pickle", NULL};
/* Code, documents, pictures and downloads under way, whatever their folder is called. */
static const char *const stateless_formats[] = {
    ".py",  ".pyc",  ".pyi", ".ipynb", ".sh",         ".so",   ".c",   ".h",
    ".cpp", ".cu",   ".o",   ".md",    ".rst",        ".html", ".pdf", ".png",
    ".jpg", ".jpeg", ".svg", ".whl",   ".incomplete", ".part", NULL};
static const char *const settings_formats[] = {".yaml", ".yml", ".toml", ".ini", ".cfg", NULL};

void save_place_done(struct save_place *place)
{
    free(place->folder);
    strv_done(&place->patterns);
    *place = (struct save_place){0};
}

void save_place_copy(struct save_place *place, const struct save_place *other)
{
    save_place_done(place);
    place->folder = xstrdup(other->folder);
    strv_extend(&place->patterns, other->patterns.items);
    place->since_ns = other->since_ns;
}

static int64_t to_ns(struct timespec time)
{
    return time.tv_sec * SECOND_NS + time.tv_nsec;
}

/* A pattern that ends in "*" stands for the files, but not the folders, of its own folder. */
static bool fits(const char *pattern, const char *own, bool is_dir)
{
    if (!str_ends(pattern, "*")) {
        return path_below(own, pattern) || (is_dir && path_below(pattern, own));
    }
    size_t len = strlen(pattern) - 1;
    return is_dir ? path_below(pattern, own) != NULL
                  : strncmp(own, pattern, len) == 0 && !strchr(own + len, '/');
}

bool save_place_takes(const struct save_place *place, const char *path, const struct stat *st)
{
    if (!place->folder) {
        return true;
    }
    bool is_dir = S_ISDIR(st->st_mode);
    if ((!is_dir && to_ns(st->st_ctim) < place->since_ns) ||
        str_eq(path_base(path), "__pycache__")) {
        return false;
    }
    SCOPED(freep) char *own = save_name_pattern(path);
    VEC_EACH(pattern, &place->patterns) {
        if (fits(*pattern, own, is_dir)) {
            return true;
        }
    }
    return place->patterns.len == 0;
}

static const char *root_of(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(roots) - 1; i++) {
        if (path_below(path, roots[i])) {
            return roots[i];
        }
    }
    return ".";
}

static const char *inside(const char *path, const char *folder)
{
    return str_eq(folder, ".") ? path : path_below(path, folder);
}

static char *outside(const char *path, const char *folder)
{
    return str_eq(folder, ".") ? xstrdup(path) : path_join(folder, path);
}

char *save_place_top(const char *path)
{
    const char *root = root_of(path);
    const char *slash = strchr(inside(path, root), '/');
    return slash ? xstrndup(path, (size_t)(slash - path)) : outside("*", root);
}

static void add_pattern(struct save_place *place, const char *top)
{
    SCOPED(freep) char *pattern = save_name_pattern(inside(top, place->folder));
    if (!strv_has(&place->patterns, pattern)) {
        strv_add(&place->patterns, pattern);
    }
}

bool save_place_add(struct save_place *place, const char *path)
{
    SCOPED(freep) char *top = save_place_top(path);
    const char *root = root_of(path);
    if (!place->folder && !strpbrk(path_base(top), "*0123456789")) {
        place->folder = TAKE(top);
        return true;
    }
    const char *folder = !place->folder || str_eq(root_of(place->folder), root) ? root : ".";
    SCOPED(save_place_done) struct save_place old = *place;
    *place = (struct save_place){xstrdup(folder), .since_ns = old.since_ns};
    if (old.folder && old.patterns.len == 0) {
        add_pattern(place, old.folder);
    }
    VEC_EACH(pattern, &old.patterns) {
        SCOPED(freep) char *whole = outside(*pattern, old.folder);
        add_pattern(place, whole);
    }
    add_pattern(place, top);
    return !str_eq(old.folder, folder);
}

void save_place_recall(struct save_place *place, const char *path)
{
    if (place->folder && str_eq(place->folder, root_of(place->folder))) {
        SCOPED(freep) char *whole = outside(path, place->folder);
        SCOPED(freep) char *top = save_place_top(whole);
        add_pattern(place, top);
    }
}

void save_search_done(struct save_search *search)
{
    map_done_with(&search->seen, free);
    strv_done(&search->own);
}

struct walk {
    struct save_search *search;
    const struct save_place *place;
    enum save_likeness likeness;
    const char *dir;
    const char *root;
    bool is_working_folder;
    int64_t started_ns;
    size_t entries;
    char *found;
};

static bool has_ending(const char *name, const char *const *endings)
{
    while (*endings && !str_ends(name, *endings)) {
        endings++;
    }
    return *endings != NULL;
}

static bool has_save_format(const struct tree_entry *entry)
{
    if (has_ending(entry->name, unchecked_formats) || str_eq(entry->name, "_CHECKPOINT_METADATA") ||
        strstr(entry->name, ".data-00000-of-") ||
        (str_ends(entry->name, ".json") && save_name_has_word(entry->name, "model"))) {
        return true;
    }
    SCOPED(fd_close)
    int fd = openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && !str_ends(entry->name, ".zip") && !str_ends(entry->name, ".whl") &&
           file_content_read(fd, entry->st.st_size, true, &(struct file_content){0}).kind ==
               CONTENT_WEIGHTS;
}

/* A download is written once, and a save again and again. */
static bool recurs(struct walk *walk, const char *path, const struct stat *st)
{
    SCOPED(freep) char *pattern = save_name_pattern(path);
    struct stat *first = map_get(&walk->search->seen, pattern);
    if (!first && walk->search->seen.len < MAX_PATTERNS) {
        first = xmalloc(sizeof(*first));
        *first = *st;
        map_put(&walk->search->seen, pattern, first);
    }
    if (first && st->st_size > first->st_size + first->st_size / 8 && st->st_ino == first->st_ino) {
        *first = *st; /* it was still on its way */
    }
    return first && !save_name_of(path).counts_shards &&
           to_ns(st->st_mtim) - to_ns(first->st_mtim) >= ONE_SAVE_MS * MILLISECOND_NS;
}

/* Another root, one of the mirror's own folders, or a store. */
static bool is_foreign(const struct walk *walk, const struct tree_entry *folder)
{
    SCOPED(freep) char *whole = path_join(walk->dir, folder->path);
    SCOPED(freep) char *records = path_join(folder->name, STORE_PRIVATE);
    bool is_root = str_eq(walk->root, ".") &&
                   (str_eq(folder->path, "input") || !str_eq(root_of(folder->path), "."));
    return is_root || strv_has(&walk->search->own, whole) ||
           faccessat(folder->dir, records, F_OK, 0) == 0;
}

static bool is_skipped(const struct walk *walk, const struct tree_entry *folder)
{
    bool is_named = *folder->name == '.';
    for (size_t i = 0; walk->likeness != SAVE_POSSIBLE && i < ARRAY_LEN(download_folders); i++) {
        is_named |= strcasecmp(folder->name, download_folders[i]) == 0;
    }
    return (is_named && !save_name_has_word(folder->path, save_words)) || is_foreign(walk, folder);
}

static bool may_hold_state(const struct tree_entry *entry)
{
    return entry->st.st_size > 0 && *entry->name != '.' && !strstr(entry->path, ".git/") &&
           !has_ending(entry->name, stateless_formats) && !frameworks_stays_open(entry->name);
}

/* Settings, and the files of a repository that the script has cloned, are written only once. */
static bool is_named_state(struct walk *walk, const struct tree_entry *entry, const char *path)
{
    if (!save_name_has_word(entry->path, checkpoint_words) || !may_hold_state(entry)) {
        return false;
    }
    SCOPED(freep)
    char *git = xasprintf("%s/%.*s/.git", walk->dir, (int)strcspn(entry->path, "/"), entry->path);
    bool is_doubtful = has_ending(entry->name, settings_formats) ||
                       save_name_has_word(entry->name, "config|args|hparam") || fs_exists(git);
    return !is_doubtful || recurs(walk, path, &entry->st);
}

/* A path that suggests a download must do more than name a checkpoint: it has to count steps. */
static bool is_likely(struct walk *walk, const struct tree_entry *entry, const char *path)
{
    if (!has_save_format(entry) && !is_named_state(walk, entry, path)) {
        return false;
    }
    SCOPED(freep) char *top = xstrndup(entry->path, strcspn(entry->path, "/"));
    bool is_in_saves = strchr(entry->path, '/') && save_name_has_word(top, save_words);
    bool may_be_download = !is_in_saves && save_name_has_word(entry->path, download_words);
    if (save_name_has_word(entry->path, save_words)) {
        return !may_be_download || save_name_of(path).step != SAVE_NAME_NO_STEP ||
               recurs(walk, path, &entry->st);
    }
    int64_t trained_ns = walk->search->trained_ns;
    bool is_trained = trained_ns && to_ns(entry->st.st_mtim) >= trained_ns &&
                      walk->is_working_folder && save_name_has_word(entry->path, model_words);
    return !may_be_download && *entry->name != '.' &&
           (recurs(walk, path, &entry->st) || is_trained);
}

static bool is_save(struct walk *walk, const struct tree_entry *entry, const char *path)
{
    bool is_named = save_name_has_word(entry->path, checkpoint_words);
    bool is_left_behind = walk->is_working_folder || str_eq(walk->root, ".");
    if (save_name_has_word(entry->name, "pretrained")) {
        return false;
    }
    if (walk->likeness != SAVE_POSSIBLE) {
        return (walk->likeness == SAVE_LIKELY || (is_named && is_left_behind)) &&
               is_likely(walk, entry, path);
    }
    if (!may_hold_state(entry) || has_ending(entry->name, settings_formats)) {
        return false;
    }
    return is_named || (is_left_behind && !save_name_has_word(entry->path, download_words) &&
                        (save_name_has_word(entry->path, state_words) ||
                         ((save_name_has_word(entry->path, save_words) ||
                           save_name_has_word(entry->path, model_words)) &&
                          has_save_format(entry))));
}

static bool visit(struct tree_entry *entry, void *arg, struct error *err)
{
    struct walk *walk = arg;
    if (++walk->entries > MAX_ENTRIES) {
        return error_set(err, ERROR_INVALID, "there are too many files");
    }
    if (S_ISDIR(entry->st.st_mode)) {
        entry->skip = is_skipped(walk, entry);
        return true;
    }
    if (!S_ISREG(entry->st.st_mode) || to_ns(entry->st.st_ctim) < walk->started_ns ||
        to_ns(entry->st.st_mtim) < walk->started_ns) {
        return true;
    }
    SCOPED(freep) char *path = outside(entry->path, walk->root);
    const char *own = walk->place->folder ? inside(path, walk->place->folder) : NULL;
    if ((own && save_place_takes(walk->place, own, &entry->st)) || !is_save(walk, entry, path)) {
        return true;
    }
    walk->found = TAKE(path);
    return error_set(err, ERROR_CANCELLED, "found");
}

static bool weigh_file(struct tree_entry *entry, void *arg, struct error *err)
{
    int64_t *written_ns = arg;
    if (S_ISDIR(entry->st.st_mode)) {
        return true;
    }
    bool is_log = frameworks_stays_open(entry->path);
    *written_ns = MAX(*written_ns, is_log ? 1 : MAX(to_ns(entry->st.st_mtim), 1));
    return is_log ||
           (entry->st.st_size < SETTINGS_BYTES && S_ISREG(entry->st.st_mode) &&
            !has_save_format(entry) && save_name_of(entry->path).numbers == 0) ||
           error_set(err, ERROR_CANCELLED, "it may be a save");
}

int64_t save_search_last_use(const char *dir)
{
    int64_t written_ns = 0;
    struct error ended;
    return tree_walk(dir, weigh_file, NULL, &written_ns, &ended) || ended.kind != ERROR_CANCELLED
               ? written_ns
               : INT64_MAX;
}

char *save_search_run(struct save_search *search, const char *base, const struct save_place *place,
                      int64_t since_ns, enum save_likeness likeness)
{
    for (size_t i = 0; i < ARRAY_LEN(roots); i++) {
        SCOPED(freep) char *dir = path_join(base, str_eq(roots[i], ".") ? "" : roots[i]);
        struct walk walk = {search,
                            place,
                            likeness,
                            dir,
                            roots[i],
                            i < WORKING_FOLDERS,
                            .started_ns = MAX(search->started_ns, since_ns)};
        struct error ended;
        tree_walk(dir, visit, NULL, &walk, &ended);
        if (walk.found) {
            return walk.found;
        }
    }
    return NULL;
}
