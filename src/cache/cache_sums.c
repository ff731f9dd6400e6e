/* The sums of an entry's blocks, by which any part of it is checked without reading the rest. They
 * follow the seal. An entry of one block has none, since the seal's CRC is that block's sum. */
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "cache/cache_internal.h"

enum { BLOCK_BYTES = 64 << 10 };

/* Covers the bytes that have arrived in order from the block's start. */
struct running_sum {
    _Alignas(uint64_t) uint32_t crc32c;
    uint32_t len;
};

struct cache_sum {
    _Atomic struct running_sum running; /* two ranges of a download may share a block */
};

static size_t count_of(int64_t size)
{
    return size > BLOCK_BYTES ? (size_t)((size - 1) / BLOCK_BYTES + 1) : 0;
}

static int64_t place_of_sum(const struct cache_entry *entry, int64_t block)
{
    return entry->key.size + (int64_t)sizeof(struct cache_seal) + block * (int64_t)sizeof(uint32_t);
}

int64_t cache_sums_bytes(int64_t size)
{
    return (int64_t)(count_of(size) * sizeof(uint32_t));
}

struct cache_sum *cache_sums_new(int64_t size)
{
    return count_of(size) > 0 ? xcalloc(count_of(size), sizeof(struct cache_sum)) : NULL;
}

void cache_note_bytes(const struct cache_entry *entry, const void *data, size_t len, int64_t offset)
{
    for (const char *rest = data; entry->sums && len > 0 && offset < entry->key.size;) {
        struct cache_sum *slot = &entry->sums[offset / BLOCK_BYTES];
        uint32_t start = (uint32_t)(offset % BLOCK_BYTES);
        uint32_t part = (uint32_t)MIN(len, BLOCK_BYTES - start);
        struct running_sum before = atomic_exchange(&slot->running, (struct running_sum){0});
        if (start == 0 || before.len == start) {
            uint32_t crc32c = crc32c_add(start == 0 ? 0 : before.crc32c, rest, part);
            slot->running = (struct running_sum){crc32c, start + part};
        }
        rest += part, offset += part, len -= part;
    }
}

/* A block whose bytes did not arrive in order is read back. */
bool cache_sums_write(const struct cache_entry *entry)
{
    size_t count = count_of(entry->key.size);
    SCOPED(freep) uint32_t *sums = xcalloc(count + 1, sizeof(*sums));
    struct error ignored;
    for (size_t i = 0; i < count; i++) {
        const struct running_sum running = entry->sums[i].running;
        int64_t at = (int64_t)i * BLOCK_BYTES;
        size_t len = (size_t)MIN(entry->key.size - at, BLOCK_BYTES);
        SCOPED(freep) char *block = running.len == len ? NULL : xmalloc(len);
        if (block && !fd_pread_all(entry->fd, block, len, at, &ignored)) {
            return false;
        }
        sums[i] = block ? crc32c_add(0, block, len) : running.crc32c;
    }
    return fd_pwrite_all(entry->fd, sums, count * sizeof(*sums), place_of_sum(entry, 0), &ignored);
}

static bool read_blocks(const struct cache_entry *entry, char *data, size_t len, int64_t offset)
{
    size_t count = (len + BLOCK_BYTES - 1) / BLOCK_BYTES;
    SCOPED(freep) uint32_t *sums = xcalloc(count + 1, sizeof(*sums));
    sums[0] = entry->crc32c;
    struct error ignored;
    bool ok = fd_pread_all(entry->fd, data, len, offset, &ignored) &&
              (count_of(entry->key.size) == 0 ||
               fd_pread_all(entry->fd, sums, count * sizeof(*sums),
                            place_of_sum(entry, offset / BLOCK_BYTES), &ignored));
    for (size_t i = 0; ok && i < count; i++) {
        size_t at = i * BLOCK_BYTES;
        ok = crc32c_add(0, data + at, MIN(len - at, BLOCK_BYTES)) == sums[i];
    }
    return ok;
}

bool cache_read(const struct cache_entry *entry, void *data, size_t len, int64_t offset,
                struct error *err)
{
    int64_t start = offset / BLOCK_BYTES * BLOCK_BYTES;
    int64_t end = (offset + (int64_t)len + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
    size_t span = (size_t)(MIN(end, entry->key.size) - start);
    SCOPED(freep) char *wider = span == len ? NULL : xmalloc(span);
    if (!read_blocks(entry, wider ?: data, span, start)) {
        return cache_reject(entry, err);
    }
    if (wider) {
        memcpy(data, wider + (offset - start), len);
    }
    return true;
}
