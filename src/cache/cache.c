/* The cache's folder and its entries.
 *
 * An entry has one name from its claim on. Whoever fills it holds a sole lock, and writes the seal
 * after the content; readers hold shared locks. So a file without a seal or a lock is what a dead
 * process left. Nothing is synced to disk, since the content is checked whenever it is read. */
#include "cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "aws/digest.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "cache/cache_internal.h"

enum { COPY_BYTES = 256 << 10 };

struct entry_name {
    char text[sizeof(CACHE_ENTRIES "/00/") + 30];
};

bool cache_size_setting(int64_t *ret_bytes, struct error *err)
{
    const char *text = getenv(CACHE_SIZE_VARIABLE);
    if (str_empty(text)) {
        *ret_bytes = -1;
        return true;
    }
    return units_parse_size(text, ret_bytes, err) || error_wrap(err, CACHE_SIZE_VARIABLE);
}

struct cache *cache_new(const char *dir, int64_t limit_bytes)
{
    struct cache *cache = xmalloc(sizeof(*cache));
    *cache = (struct cache){.dir = xstrdup(dir),
                            .limit_bytes = limit_bytes,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .root = -1,
                            .round_began_ns = clock_file_ns(),
                            .refused_bytes = INT64_MAX};
    progress_init(&cache->behind_progress, NEVER_MS);
    return cache;
}

void cache_free(struct cache *cache)
{
    if (!cache) {
        return;
    }
    cache_behind_finish(cache);
    if (cache->has_grown) {
        cache_space_trim(cache); /* others may have been adding at the same time */
    }
    fd_close(&cache->root);
    free(cache->dir);
    free(cache);
}

bool cache_is_off(const struct cache *cache)
{
    return cache->limit_bytes == 0;
}

/* On a cluster's node the folder is in a place such as /tmp, where anybody could have made it. */
static bool open_root(const char *dir, int *ret_fd, struct error *err)
{
    if (!fs_mkdirs(dir, 0700, err)) {
        return false;
    }
    SCOPED(fd_close) int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat name;
    struct stat folder;
    if (fd < 0 || lstat(dir, &name) < 0 || fstat(fd, &folder) < 0) {
        return error_errno(err, errno, "open %s", dir);
    }
    if (name.st_uid != geteuid() || folder.st_uid != geteuid()) {
        return error_set(err, ERROR_DENIED, "%s belongs to another user", dir);
    }
    if ((folder.st_mode & (S_IRWXG | S_IRWXO)) && fchmod(fd, S_IRWXU) < 0) {
        return error_errno(err, errno, "make %s private", dir);
    }
    *ret_fd = TAKE_FD(fd);
    return true;
}

int cache_root(struct cache *cache)
{
    struct error err;
    pthread_mutex_lock(&cache->lock);
    if (!TAKE_AND_SET(cache->is_opened, true) && !open_root(cache->dir, &cache->root, &err)) {
        log_warning("inputs are not cached: %s", err.text);
    }
    pthread_mutex_unlock(&cache->lock);
    return cache->root;
}

struct cache_key cache_key_of(struct store *store, const char *key,
                              const struct store_object *object)
{
    SCOPED(freep) char *endpoint = store_endpoint(store);
    SCOPED(freep) char *location = store_locate(store, key);
    SCOPED(buf_done) struct buf text = {0};
    const char *const names[] = {endpoint, location, object->etag};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        buf_add(&text, names[i], strlen(names[i]) + 1);
    }
    buf_printf(&text, "%" PRId64, object->size);
    struct cache_key made = {.size = object->size};
    memcpy(made.hash, digest_of(DIGEST_SHA256, text.data, text.len).bytes, sizeof(made.hash));
    return made;
}

static struct entry_name name_of(const struct cache_key *key)
{
    struct digest_value value = {.len = sizeof(key->hash)};
    memcpy(value.bytes, key->hash, sizeof(key->hash));
    struct wire_text hex = digest_hex(value);
    struct entry_name name;
    snprintf(name.text, sizeof(name.text), CACHE_ENTRIES "/%.2s/%.30s", hex.text, hex.text + 2);
    return name;
}

bool cache_lock(int fd, short type)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type}) == 0;
}

void cache_unlink(int dir, const char *name, int fd)
{
    struct stat ours;
    struct stat named;
    if (fstat(fd, &ours) == 0 && fstatat(dir, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        ours.st_ino == named.st_ino) {
        unlinkat(dir, name, 0);
    }
}

static void remove_entry(const struct cache_entry *entry)
{
    cache_unlink(entry->cache->root, name_of(&entry->key).text, entry->fd);
}

bool cache_reject(const struct cache_entry *entry, struct error *err)
{
    remove_entry(entry);
    return error_set(err, ERROR_CORRUPT, "its copy in %s is damaged", entry->cache->dir);
}

static bool write_seal(const struct cache_entry *entry)
{
    struct cache_seal seal = {.crc32c = entry->crc32c};
    memcpy(seal.hash, entry->key.hash, sizeof(seal.hash));
    struct error ignored;
    return fd_pwrite_all(entry->fd, &seal, sizeof(seal), entry->key.size, &ignored);
}

bool cache_read_through(const struct cache_entry *entry, int to, struct progress *progress,
                        struct error *err)
{
    int64_t size = entry->key.size;
    SCOPED(freep) char *block = xmalloc((size_t)MIN(size + 1, COPY_BYTES));
    uint32_t crc32c = 0;
    bool is_readable = true;
    for (int64_t at = 0; is_readable && at < size; at += COPY_BYTES) {
        size_t len = (size_t)MIN(size - at, COPY_BYTES);
        is_readable = fd_pread_all(entry->fd, block, len, at, err);
        progress_touch(progress);
        if (is_readable && !(progress_check(progress, err) &&
                             (to < 0 || fd_pwrite_all(to, block, len, at, err)))) {
            return false;
        }
        if (is_readable) {
            crc32c = crc32c_add(crc32c, block, len);
            cache_note_bytes(entry, block, len, at);
        }
    }
    return (is_readable && crc32c == entry->crc32c) || cache_reject(entry, err);
}

static bool is_whole(struct cache_entry *entry)
{
    struct cache_seal seal;
    if (pread(entry->fd, &seal, sizeof(seal), entry->key.size) != sizeof(seal) ||
        memcmp(seal.hash, entry->key.hash, sizeof(seal.hash)) != 0) {
        return false;
    }
    entry->crc32c = seal.crc32c;
    return true;
}

void cache_touch(const struct cache_entry *entry)
{
    futimens(entry->fd, NULL);
}

/* Only a seal makes an entry longer than its content. To touch a claim would keep it alive. */
void cache_note_use(struct cache *cache, const struct cache_key *key, int64_t within_ms)
{
    int root = cache_is_off(cache) ? -1 : cache_root(cache);
    struct entry_name name = name_of(key);
    struct stat st;
    if (fstatat(root, name.text, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_size > key->size &&
        st.st_mtime * SECOND_MS + within_ms <= clock_wall_ms()) {
        utimensat(root, name.text, NULL, AT_SYMLINK_NOFOLLOW);
    }
}

static bool is_idle(int fd)
{
    struct stat st;
    return fstat(fd, &st) < 0 || llabs(clock_wall_ms() - st.st_mtim.tv_sec * SECOND_MS -
                                       st.st_mtim.tv_nsec / MILLISECOND_NS) > CACHE_CLAIM_IDLE_MS;
}

/* After a lock was refused. An idle claim loses its name, so whatever its holder writes when it
 * wakes goes to a file that nobody else will open. */
static enum cache_answer judge_refusal(const struct cache_entry *entry)
{
    if ((errno == EAGAIN || errno == EACCES) && !is_idle(entry->fd)) {
        return CACHE_BUSY;
    }
    remove_entry(entry);
    return CACHE_MISSING;
}

int cache_open_entry(struct cache *cache, const struct cache_key *key, int flags)
{
    int root = cache_is_off(cache) ? -1 : cache_root(cache);
    struct entry_name name = name_of(key);
    flags |= O_RDWR | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(root, name.text, flags, 0600);
    if (fd < 0 && errno == ENOENT && (flags & O_CREAT)) {
        SCOPED(freep) char *folder = path_dir(name.text);
        mkdirat(root, CACHE_ENTRIES, 0700);
        mkdirat(root, folder, 0700);
        fd = openat(root, name.text, flags, 0600);
    }
    return fd;
}

/* With O_CREAT among the flags, an entry that is not whole is claimed. */
static enum cache_answer look_up(struct cache *cache, const struct cache_key *key, int flags,
                                 struct cache_entry *ret_entry)
{
    SCOPED(cache_entry_done)
    struct cache_entry entry = {cache_open_entry(cache, key, flags), cache, .key = *key};
    if (entry.fd < 0) {
        return CACHE_MISSING;
    }
    if (!cache_lock(entry.fd, F_RDLCK)) {
        return judge_refusal(&entry);
    }
    if (is_whole(&entry)) {
        cache_touch(&entry);
        *ret_entry = TAKE_AND_SET(entry, CACHE_ENTRY_NONE);
        return CACHE_FOUND;
    }
    if (!(flags & O_CREAT)) {
        return CACHE_MISSING;
    }
    if (!cache_lock(entry.fd, F_WRLCK)) {
        return judge_refusal(&entry);
    }
    /* The claim has its full size at once, so that others count it. */
    entry.is_claim = true;
    if (ftruncate(entry.fd, key->size) < 0) {
        return CACHE_MISSING;
    }
    entry.sums = cache_sums_new(key->size);
    *ret_entry = TAKE_AND_SET(entry, CACHE_ENTRY_NONE);
    return CACHE_CLAIMED;
}

enum cache_answer cache_find(struct cache *cache, const struct cache_key *key,
                             struct cache_entry *entry)
{
    return look_up(cache, key, 0, entry);
}

enum cache_answer cache_claim(struct cache *cache, const struct cache_key *key,
                              struct cache_entry *entry)
{
    enum cache_answer answer = cache_find(cache, key, entry);
    if (answer != CACHE_MISSING || key->size == 0 ||
        !cache_space_take(cache, key->size + (int64_t)sizeof(struct cache_seal) +
                                     cache_sums_bytes(key->size))) {
        return answer;
    }
    return look_up(cache, key, O_CREAT, entry);
}

bool cache_publish(struct cache_entry *entry, uint32_t crc32c)
{
    entry->crc32c = crc32c;
    entry->is_claim =
        !(cache_sums_write(entry) && write_seal(entry) && cache_lock(entry->fd, F_RDLCK));
    return !entry->is_claim;
}

bool cache_copy(const struct cache_entry *entry, int to, struct progress *progress,
                struct error *err)
{
    if (entry->key.size < CACHE_CLONE_MIN_BYTES || ioctl(to, FICLONE, entry->fd) < 0) {
        return cache_read_through(entry, to, progress, err);
    }
    return cache_read_through(entry, -1, progress, err) &&
           (ftruncate(to, entry->key.size) == 0 || error_errno(err, errno, "write"));
}

void cache_entry_done(struct cache_entry *entry)
{
    if (entry->is_claim) {
        remove_entry(entry);
    }
    fd_close(&entry->fd);
    free(entry->sums);
    *entry = CACHE_ENTRY_NONE;
}
