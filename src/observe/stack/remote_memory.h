/* remote_memory: reads another process's memory through a callback, and trusts none of it. Pure.
 *
 * What cannot be read comes out as zeros and is counted, so a chain of reads needs one check, at
 * its end. The number of reads is limited, which bounds the work that any content can cause. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macro.h"

enum { REMOTE_MEMORY_BLOCK_BYTES = 1024 };

/* Reads one block, whose address is a multiple of its size. So it lies within one page. */
typedef bool remote_memory_reader(uint64_t address, void *block, void *arg);

struct remote_memory;

/* Every read fails after `reads_max` of them. A long read counts once for each block. */
struct remote_memory *remote_memory_new(remote_memory_reader *read, void *arg, int64_t reads_max);
void remote_memory_free(struct remote_memory *memory);
DEFINE_FREEP(struct remote_memory, remote_memory_free)

/* Blocks are kept once read. After this call they are read anew. */
void remote_memory_forget(struct remote_memory *memory);

/* How many reads have failed so far. */
uint64_t remote_memory_faults(const struct remote_memory *memory);

bool remote_memory_read(struct remote_memory *memory, uint64_t address, void *data, size_t len);
uint8_t remote_memory_u8(struct remote_memory *memory, uint64_t address);
uint32_t remote_memory_u32(struct remote_memory *memory, uint64_t address);
uint64_t remote_memory_u64(struct remote_memory *memory, uint64_t address);

/* Whether `text` and its NUL are at `address`. */
bool remote_memory_has_text(struct remote_memory *memory, uint64_t address, const char *text);
