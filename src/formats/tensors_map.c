#include "formats/tensors_map.h"

#include <string.h>

#include "base/str.h"
#include "base/units.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/torch_storages.h"
#include "formats/zip.h"

/* tensors.h states these limits. */
enum { MAX_TENSORS = 250000, MAX_MEMBERS = 2000000, MAX_PACKED_HEADER_BYTES = 4096 };
#define MAX_INFLATED_BYTES (4 * GIB)

/* Holds a map in the making, and how much of each limit the file has used. */
struct search {
    struct cursor file;
    struct tensor_map map;
    int64_t tensors;
    int64_t members;
    int64_t pickle_work;
    int64_t inflated_bytes;
};

/* Describes a member of a zip archive whose name says that it may hold a tensor. */
struct candidate {
    struct zip_member member;
    bool is_npy;
    uint64_t storage_key;
};

/* Holds what one archive's directory lists. A member that is absent has a length of zero. */
struct listing {
    VEC(struct candidate) candidates;
    struct zip_member pickle;
    struct zip_member byte_order;
};

static void listing_done(struct listing *listing)
{
    free(listing->candidates.items);
}

static void open_part(const struct search *search, int64_t at, int64_t len, struct cursor *ret_part)
{
    cursor_init_part(ret_part, search->file.fd, search->file.origin + at, len);
}

/* Makes a range of the whole values in `len` bytes. False if there are none. */
static bool make_range(struct float_type type, int64_t start, int64_t len,
                       struct tensor_range *ret_range)
{
    if (type.kind == FLOAT_NONE) {
        return false;
    }
    int64_t width = (int64_t)floats_width(type.kind);
    if (len < width) {
        return false;
    }
    *ret_range = (struct tensor_range){start, start + len - len % width, type};
    return true;
}

/* Leaves out what a header promises beyond the end of the file. */
static void add_range(struct search *search, struct float_type type, int64_t start, int64_t len)
{
    struct tensor_range range;
    if (make_range(type, start, MIN(len, search->file.size - start), &range)) {
        VEC_PUSH(&search->map.ranges, range);
    }
}

static bool map_safetensors(struct search *search)
{
    int64_t header_end;
    if (!safetensors_open(&search->file, &header_end) || header_end > search->file.size) {
        return false;
    }
    struct cursor header;
    open_part(search, 0, header_end, &header);
    header.at = search->file.at;
    struct safetensors_entry entry;
    while (search->tensors < MAX_TENSORS && safetensors_next(&header, &entry)) {
        search->tensors += entry.end > entry.start;
        add_range(search, (struct float_type){.kind = entry.kind},
                  header_end + (int64_t)entry.start, (int64_t)(entry.end - entry.start));
    }
    return true;
}

/* `npy` is the file, or a part of it. */
static bool map_npy(struct search *search, struct cursor *npy)
{
    struct npy_header header;
    if (npy_read_header(npy, &header) != NPY_READ) {
        return false;
    }
    add_range(search, header.type, npy->origin - search->file.origin + header.data_at,
              MIN(header.data_len, npy->size - header.data_at));
    return true;
}

static void map_deflated_npy(struct search *search, int64_t at, int64_t len)
{
    SCOPED(zip_inflater_freep)
    struct zip_inflater *inflater =
        zip_inflater_new(search->file.fd, search->file.origin + at, len);
    uint8_t start[MAX_PACKED_HEADER_BYTES];
    struct cursor npy;
    cursor_init_memory(&npy, start, zip_inflate(inflater, start, sizeof(start)));
    struct npy_header header;
    if (npy_read_header(&npy, &header) != NPY_READ) {
        return;
    }
    int64_t room = MAX_INFLATED_BYTES - search->inflated_bytes - header.data_at;
    struct packed_tensor tensor = {.at = at, .len = len};
    if (make_range(header.type, header.data_at, MIN(header.data_len, room), &tensor.range)) {
        search->inflated_bytes += tensor.range.end;
        VEC_PUSH(&search->map.packed, tensor);
    }
}

static void map_npz_member(struct search *search, const struct zip_member *member, int64_t at)
{
    if (member->method == ZIP_DEFLATED) {
        map_deflated_npy(search, at, (int64_t)member->stored_len);
        return;
    }
    struct cursor npy;
    open_part(search, at, (int64_t)member->stored_len, &npy);
    map_npy(search, &npy);
}

/* torch.save puts all its members, uncompressed, in one folder of any name. */
static void list_member(struct search *search, const struct zip_member *member, const char *name,
                        struct listing *listing)
{
    const char *slash = member->method == ZIP_STORED ? strchr(name, '/') : NULL;
    const char *torch_name = slash ? slash + 1 : "";
    const char *key_text = str_after(torch_name, "data/");
    bool is_npy = member->method != ZIP_UNREADABLE && str_ends(name, ".npy");
    int64_t key = 0;
    if (str_eq(torch_name, "data.pkl")) {
        listing->pickle = *member;
    } else if (str_eq(torch_name, "byteorder")) {
        listing->byte_order = *member;
    } else if (search->tensors < MAX_TENSORS &&
               (is_npy || (key_text && str_to_int(key_text, 0, INT64_MAX, &key)))) {
        search->tensors++;
        VEC_PUSH(&listing->candidates, (struct candidate){*member, is_npy, (uint64_t)key});
    }
}

static void list_archive(struct search *search, const struct zip_archive *archive,
                         struct listing *listing)
{
    struct zip_member member;
    char name[ZIP_NAME_SIZE];
    search->file.at = archive->directory_at;
    while (search->members++ < MAX_MEMBERS &&
           zip_next_member(&search->file, archive, &member, name)) {
        list_member(search, &member, name, listing);
    }
}

static void read_storages(struct search *search, const struct zip_archive *archive,
                          const struct zip_member *member, struct torch_storages *storages)
{
    int64_t at;
    if (member->stored_len > 0 && zip_find_data(&search->file, archive, member, &at)) {
        struct cursor pickle;
        open_part(search, at, (int64_t)member->stored_len, &pickle);
        torch_storages_read(storages, &pickle, &search->pickle_work);
    }
}

static bool says_big_endian(struct search *search, const struct zip_archive *archive,
                            const struct zip_member *member)
{
    int64_t at;
    return member->stored_len == strlen("big") &&
           zip_find_data(&search->file, archive, member, &at) &&
           cursor_take_at(&search->file, (uint64_t)at, "big");
}

static void map_archive(struct search *search, const struct zip_archive *archive)
{
    SCOPED(listing_done) struct listing listing = {0};
    SCOPED(torch_storages_done) struct torch_storages storages = {0};
    list_archive(search, archive, &listing);
    read_storages(search, archive, &listing.pickle, &storages);
    bool big_endian = says_big_endian(search, archive, &listing.byte_order);

    /* Writers list their members in order. Holding to that order means that no bytes are parsed or
     * inflated twice, however many entries point to them. */
    int64_t previous_end = 0;
    VEC_EACH(candidate, &listing.candidates) {
        const struct zip_member *member = &candidate->member;
        int64_t at;
        if (!zip_find_data(&search->file, archive, member, &at) || at < previous_end) {
            continue;
        }
        previous_end = at + (int64_t)member->stored_len;
        if (candidate->is_npy) {
            map_npz_member(search, member, at);
        } else {
            enum float_kind kind = torch_storages_kind(&storages, candidate->storage_key);
            add_range(search, (struct float_type){kind, big_endian}, at,
                      (int64_t)member->stored_len);
        }
    }
}

/* Only the end of an archive says where it starts, so a run of them is read from last to first. */
static void map_zips(struct search *search)
{
    struct zip_archive archive;
    bool found =
        cursor_take_at(&search->file, 0, "PK\3\4") && zip_find_last(&search->file, &archive);
    while (found && search->tensors < MAX_TENSORS && search->members < MAX_MEMBERS) {
        map_archive(search, &archive);
        found = zip_find_before(&search->file, archive.start, &archive);
    }
}

static int compare_starts(const void *a, const void *b)
{
    const struct tensor_range *left = a;
    const struct tensor_range *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

static bool continues(const struct tensor_range *first, const struct tensor_range *second)
{
    return first->end == second->start && first->type.kind == second->type.kind &&
           first->type.big_endian == second->type.big_endian;
}

/* Sorts the ranges, joins neighbours of one type, and drops any range that overlaps an earlier. */
static void merge_ranges(struct tensor_map *map)
{
    VEC_SORT(&map->ranges, compare_starts);
    size_t kept = 0;
    VEC_EACH(range, &map->ranges) {
        struct tensor_range *last = kept > 0 ? &map->ranges.items[kept - 1] : NULL;
        if (last && continues(last, range)) {
            last->end = range->end;
        } else if (!last || last->end <= range->start) {
            map->ranges.items[kept++] = *range;
        }
    }
    map->ranges.len = kept;
}

struct tensor_map *tensor_map_read(int fd, int64_t offset, int64_t size)
{
    struct search search = {0};
    cursor_init_part(&search.file, fd, offset, size);

    /* A safetensors file starts with a length, which may happen to look like another format. */
    if (!map_safetensors(&search) && !map_npy(&search, &search.file)) {
        map_zips(&search);
    }
    if (search.map.ranges.len == 0 && search.map.packed.len == 0) {
        return NULL;
    }
    struct tensor_map *map = xmalloc(sizeof(*map));
    *map = search.map;
    merge_ranges(map);
    return map;
}

void tensor_map_free(struct tensor_map *map)
{
    if (map) {
        free(map->ranges.items);
        free(map->packed.items);
        free(map);
    }
}
