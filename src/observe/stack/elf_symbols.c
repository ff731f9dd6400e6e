#include "observe/stack/elf_symbols.h"

#include <elf.h>
#include <string.h>

enum { SEGMENTS_MAX = 64, DYNAMIC_MAX = 512, CHAIN_MAX = 256 };

static void read_dynamic(struct elf_symbols *elf, uint64_t start, uint64_t dynamic)
{
    Elf64_Dyn entry;
    for (size_t i = 0; i < DYNAMIC_MAX; i++) {
        remote_memory_read(elf->memory, dynamic + i * sizeof(entry), &entry, sizeof(entry));
        /* glibc's loader adds the bias to these in place, and musl's does not. */
        uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < start ? elf->bias : 0);
        switch (entry.d_tag) {
        case DT_NULL:
            return;
        case DT_SYMTAB:
            elf->symbols = address;
            break;
        case DT_STRTAB:
            elf->names = address;
            break;
        case DT_GNU_HASH:
            elf->gnu_hash = address;
            break;
        case DT_HASH:
            elf->hash = address;
            break;
        default:
            break;
        }
    }
}

bool elf_symbols_open(struct remote_memory *memory, uint64_t start, struct elf_symbols *ret_elf)
{
    Elf64_Ehdr header;
    remote_memory_read(memory, start, &header, sizeof(header));
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
        return false;
    }
    struct elf_symbols elf = {.memory = memory};
    uint64_t dynamic = 0;
    for (size_t i = 0; i < MIN(header.e_phnum, SEGMENTS_MAX); i++) {
        Elf64_Phdr segment;
        remote_memory_read(memory, start + header.e_phoff + i * sizeof(segment), &segment,
                           sizeof(segment));
        if (segment.p_type == PT_LOAD && segment.p_offset == 0) {
            elf.bias = start - segment.p_vaddr;
        } else if (segment.p_type == PT_DYNAMIC) {
            dynamic = segment.p_vaddr;
        }
    }
    if (dynamic) {
        read_dynamic(&elf, start, elf.bias + dynamic);
    }
    if (!elf.symbols || !elf.names || (!elf.gnu_hash && !elf.hash)) {
        return false;
    }
    *ret_elf = elf;
    return true;
}

static uint64_t address_if_named(const struct elf_symbols *elf, uint64_t index, const char *name)
{
    Elf64_Sym symbol;
    remote_memory_read(elf->memory, elf->symbols + index * sizeof(symbol), &symbol, sizeof(symbol));
    bool found = symbol.st_shndx != SHN_UNDEF &&
                 remote_memory_has_text(elf->memory, elf->names + symbol.st_name, name);
    return found ? elf->bias + symbol.st_value : 0;
}

static uint64_t word(const struct elf_symbols *elf, uint64_t table, uint64_t index)
{
    return remote_memory_u32(elf->memory, table + index * sizeof(uint32_t));
}

/* The table has a head of four words, a filter of double words, the buckets, and a word for each
 * hashed symbol, whose lowest bit ends its chain. */
static uint64_t find_by_gnu_hash(const struct elf_symbols *elf, const char *name)
{
    uint32_t hash = 5381;
    for (const char *c = name; *c; c++) {
        hash = hash * 33 + (uint8_t)*c;
    }
    uint64_t bucket_count = word(elf, elf->gnu_hash, 0);
    uint64_t first_hashed = word(elf, elf->gnu_hash, 1);
    uint64_t buckets = 4 + 2 * word(elf, elf->gnu_hash, 2);
    uint64_t first = bucket_count ? word(elf, elf->gnu_hash, buckets + hash % bucket_count) : 0;
    for (uint64_t index = first; first && index < first + CHAIN_MAX; index++) {
        uint64_t link = word(elf, elf->gnu_hash, buckets + bucket_count + index - first_hashed);
        uint64_t address = (link | 1) == (hash | 1) ? address_if_named(elf, index, name) : 0;
        if (address || (link & 1)) {
            return address;
        }
    }
    return 0;
}

/* The table has a head of two words, the buckets, and for each symbol the next of its chain. */
static uint64_t find_by_hash(const struct elf_symbols *elf, const char *name)
{
    uint32_t hash = 0;
    for (const char *c = name; *c; c++) {
        hash = (hash << 4) + (uint8_t)*c;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    uint64_t bucket_count = word(elf, elf->hash, 0);
    uint64_t index = bucket_count ? word(elf, elf->hash, 2 + hash % bucket_count) : 0;
    for (int i = 0; index && i < CHAIN_MAX; i++) {
        uint64_t address = address_if_named(elf, index, name);
        if (address) {
            return address;
        }
        index = word(elf, elf->hash, 2 + bucket_count + index);
    }
    return 0;
}

uint64_t elf_symbols_find(const struct elf_symbols *elf, const char *name)
{
    return elf->gnu_hash ? find_by_gnu_hash(elf, name) : find_by_hash(elf, name);
}
