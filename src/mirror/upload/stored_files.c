#include "mirror/upload/stored_files.h"

#include <inttypes.h>

#include "base/str.h"

/* A script may delete a save before it writes the next, which may then come in several captures. */
enum { OLDEST_AGE = 3 };

struct stored_files {
    pthread_rwlock_t lock; /* guards the rest */
    VEC(struct stored_file *) all;
    struct map by_path; /* those of age 0 */
    struct map by_content;
    struct block_index index;
};

struct stored_files *stored_files_new(void)
{
    struct stored_files *files = xmalloc(sizeof(*files));
    *files = (struct stored_files){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return files;
}

static void file_free(struct stored_file *file)
{
    block_sums_done(&file->blocks);
    free(file->path);
    free(file->side);
    free(file);
}

void stored_files_free(struct stored_files *files)
{
    if (files) {
        VEC_EACH(file, &files->all) {
            file_free(*file);
        }
        free(files->all.items);
        map_done(&files->by_path);
        map_done(&files->by_content);
        block_index_done(&files->index);
        free(files);
    }
}

static char *content_key(const struct block_sums *blocks)
{
    size_t count = (size_t)((blocks->size - 1) / ENTRY_BLOCK_BYTES + 1);
    return xasprintf("%" PRIx64, XXH3_64bits(blocks->sums, count * sizeof(*blocks->sums)));
}

static void make_findable(struct stored_files *files, struct stored_file *file)
{
    SCOPED(freep) char *key = content_key(&file->blocks);
    map_put(&files->by_content, key, file);
    block_index_add(&files->index, &file->blocks);
}

void stored_files_note(struct stored_files *files, const char *path, const struct entry *entry)
{
    struct block_sums blocks;
    bool is_base = entry->type == ENTRY_FILE && block_sums_parse(entry, &blocks);
    pthread_rwlock_wrlock(&files->lock);
    struct stored_file *earlier = map_remove(&files->by_path, path);
    if (earlier) {
        earlier->age = 1;
    }
    if (is_base) {
        struct stored_file *file = xmalloc(sizeof(*file));
        *file = (struct stored_file){blocks, xstrdup(path), xstrdup(entry->side),
                                     .mtime_ns = entry->mtime_ns};
        VEC_PUSH(&files->all, file);
        map_put(&files->by_path, path, file);
        make_findable(files, file);
    }
    pthread_rwlock_unlock(&files->lock);
}

/* The newest file that the folder still has is the least likely to be deleted from the store. */
static int compare_worth(const void *a, const void *b)
{
    const struct stored_file *x = *(struct stored_file *const *)a;
    const struct stored_file *y = *(struct stored_file *const *)b;
    return y->age - x->age ?: (x->mtime_ns > y->mtime_ns) - (x->mtime_ns < y->mtime_ns);
}

void stored_files_age(struct stored_files *files)
{
    map_done(&files->by_content);
    block_index_done(&files->index);
    VEC_SORT(&files->all, compare_worth);
    size_t kept = 0;
    VEC_EACH(file, &files->all) {
        if ((*file)->age > 0 && (*file)->age++ > OLDEST_AGE) {
            file_free(*file);
        } else {
            make_findable(files, *file);
            files->all.items[kept++] = *file;
        }
    }
    files->all.len = kept;
}

/* By how much the file has grown, if it comes from the one at its path, or else from the one that
 * is nearest in size. A file of a few blocks is too small to be anything but a copy. */
static int64_t guess_growth(const struct stored_files *files, const char *path, int64_t size)
{
    if (size < 2 * PART_PLAN_SMALLEST_BYTES) {
        return 0;
    }
    const struct stored_file *earlier = map_get(&files->by_path, path);
    int64_t growth = earlier ? size - earlier->blocks.size : size;
    for (size_t i = 0; !earlier && i < files->all.len; i++) {
        int64_t other = size - files->all.items[i]->blocks.size;
        growth = llabs(other) < llabs(growth) ? other : growth;
    }
    return growth;
}

bool stored_files_guess(struct stored_files *files, const char *path, const struct new_file *file,
                        const struct stored_file **ret_base, struct error *err)
{
    const struct block_sums *blocks = NULL;
    pthread_rwlock_rdlock(&files->lock);
    bool ok =
        files->all.len == 0 ||
        block_match_guess(&files->index, file, guess_growth(files, path, file->size), &blocks, err);
    pthread_rwlock_unlock(&files->lock);
    if (ok) {
        *ret_base = (const struct stored_file *)blocks; /* which are its first member */
    }
    return ok;
}

const struct stored_file *stored_files_find_equal(struct stored_files *files,
                                                  const struct block_sums *blocks)
{
    SCOPED(freep) char *key = content_key(blocks);
    pthread_rwlock_rdlock(&files->lock);
    const struct stored_file *file = map_get(&files->by_content, key);
    pthread_rwlock_unlock(&files->lock);
    return file && block_sums_equal(&file->blocks, blocks) ? file : NULL;
}
