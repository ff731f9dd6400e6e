/* elf_symbols: finds what a loaded program or library exports. It reads the tables that the dynamic
 * linker uses, in memory, so the file may be stripped, deleted or out of our reach. Pure. */
#pragma once

#include "observe/stack/remote_memory.h"

struct elf_symbols {
    struct remote_memory *memory;
    uint64_t bias; /* what loading has added to the file's addresses */
    uint64_t symbols;
    uint64_t names;
    uint64_t gnu_hash; /* one of these two may be 0 */
    uint64_t hash;
};

/* `start` is where the file's first byte is mapped. Fails unless it is a dynamic 64-bit ELF file.
 */
bool elf_symbols_open(struct remote_memory *memory, uint64_t start, struct elf_symbols *ret_elf);

/* Returns the address of a symbol that this file defines, or 0. */
uint64_t elf_symbols_find(const struct elf_symbols *elf, const char *name);
