#include "observe/stack/remote_memory.h"

#include <string.h>

#include "base/mem.h"

enum { BLOCK_BYTES = REMOTE_MEMORY_BLOCK_BYTES, SLOTS = 61 };

struct remote_memory {
    remote_memory_reader *read;
    void *arg;
    int64_t reads_left;
    uint64_t faults;
    uint64_t numbers[SLOTS]; /* of the block in each slot, or 0 */
    uint8_t blocks[SLOTS][BLOCK_BYTES];
};

struct remote_memory *remote_memory_new(remote_memory_reader *read, void *arg, int64_t reads_max)
{
    struct remote_memory *memory = xmalloc(sizeof(*memory));
    memory->read = read;
    memory->arg = arg;
    memory->reads_left = reads_max;
    memory->faults = 0;
    remote_memory_forget(memory);
    return memory;
}

void remote_memory_free(struct remote_memory *memory)
{
    free(memory);
}

void remote_memory_forget(struct remote_memory *memory)
{
    memset(memory->numbers, 0, sizeof(memory->numbers));
}

uint64_t remote_memory_faults(const struct remote_memory *memory)
{
    return memory->faults;
}

/* The first block is never mapped, so a null pointer fails without a call. */
static const uint8_t *get_block(struct remote_memory *memory, uint64_t number)
{
    size_t slot = number % SLOTS;
    if (number == 0 || memory->reads_left-- <= 0) {
        return NULL;
    }
    if (memory->numbers[slot] != number) {
        bool ok = memory->read(number * BLOCK_BYTES, memory->blocks[slot], memory->arg);
        memory->numbers[slot] = ok ? number : 0;
    }
    return memory->numbers[slot] ? memory->blocks[slot] : NULL;
}

bool remote_memory_read(struct remote_memory *memory, uint64_t address, void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        const uint8_t *block = get_block(memory, (address + done) / BLOCK_BYTES);
        if (!block) {
            memset(data, 0, len);
            memory->faults++;
            return false;
        }
        size_t start = (address + done) % BLOCK_BYTES;
        size_t part = MIN(len - done, BLOCK_BYTES - start);
        memcpy((uint8_t *)data + done, block + start, part);
        done += part;
    }
    return true;
}

uint8_t remote_memory_u8(struct remote_memory *memory, uint64_t address)
{
    uint8_t value;
    remote_memory_read(memory, address, &value, sizeof(value));
    return value;
}

uint32_t remote_memory_u32(struct remote_memory *memory, uint64_t address)
{
    uint32_t value;
    remote_memory_read(memory, address, &value, sizeof(value));
    return value;
}

uint64_t remote_memory_u64(struct remote_memory *memory, uint64_t address)
{
    uint64_t value;
    remote_memory_read(memory, address, &value, sizeof(value));
    return value;
}

bool remote_memory_has_text(struct remote_memory *memory, uint64_t address, const char *text)
{
    char found;
    do {
        if (!remote_memory_read(memory, address++, &found, 1) || found != *text) {
            return false;
        }
    } while (*text++);
    return true;
}
