#include "mirror/multihost/merge_offers.h"

#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "mirror/multihost/parts_complete.h"

enum {
    MAX_VERSIONS = 32, /* of one save that one host may have waiting */
    MAX_GRAVES = 256,
};

void merge_offers_done(struct merge_offers *merge)
{
    buf_done(&merge->records);
    strv_done(&merge->removed);
    pieces_done(&merge->abandoned);
}

static void record(struct merge_offers *merge, const char *path, struct entry *entry)
{
    const struct entry *old = manifest_get(merge->manifest, path);
    if (old && old->type == ENTRY_FILE && entry->type != ENTRY_FILE) {
        strv_add(&merge->removed, path);
    }
    manifest_format_record(&merge->records, path, entry);
    merge->count++;
    merge->pool->committed_ms = merge->wall_ms;
    manifest_apply(merge->manifest, path, entry);
}

static void remove_paths(struct merge_offers *merge, const struct strv *paths)
{
    VEC_EACH(path, paths) {
        record(merge, *path, &(struct entry){0});
    }
}

/* No name may be both a file's and a folder's. */
static void make_way(struct merge_offers *merge, const struct piece *piece, const struct entry *old)
{
    SCOPED(strv_done) struct strv blocking = {0};
    SCOPED(freep) char *above = xstrdup(piece->path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        const struct entry *entry = manifest_get(merge->manifest, above);
        if (entry && entry->type != ENTRY_DIR) {
            strv_add(&blocking, above);
        }
    }
    if (old && old->type == ENTRY_DIR && piece->entry.type != ENTRY_DIR) {
        MAP_EACH(item, &merge->manifest->entries) {
            if (!str_empty(path_below(item->key, piece->path))) {
                strv_add(&blocking, item->key);
            }
        }
    }
    remove_paths(merge, &blocking);
}

/* Of the versions that several hosts write to one path, the last written counts. */
static void commit_piece(struct merge_offers *merge, struct piece *piece)
{
    struct entry *entry = &piece->entry;
    const struct entry *old = manifest_get(merge->manifest, piece->path);
    bool is_rival = old && old->host != entry->host && old->hosts == entry->hosts;
    if (!is_rival || old->mtime_ns <= entry->mtime_ns) {
        make_way(merge, piece, old);
        record(merge, piece->path, entry);
    }
    piece_done(piece);
}

/* The first host names each file of its own that is to go. */
static bool is_swept(const struct entry *entry, int64_t swept_ns)
{
    return entry->host > 0 && entry->mtime_ns <= swept_ns;
}

static bool is_buried(const struct pending_parts *pool, const struct piece *piece)
{
    VEC_EACH(grave, &pool->graves) {
        if (str_eq(grave->save, piece->place.save) && is_swept(&piece->entry, grave->swept_ns)) {
            return true;
        }
    }
    return false;
}

/* An offer is made again if its host did not learn that it had arrived, or the object is lost. */
static bool is_repeated(const struct merge_offers *merge, const struct piece *piece)
{
    const struct entry *old = manifest_get(merge->manifest, piece->path);
    const struct entry *entry = &piece->entry;
    return old && old->type == entry->type && old->mtime_ns == entry->mtime_ns &&
           old->mode == entry->mode && old->crc32c == entry->crc32c &&
           str_eq(old->target, entry->target);
}

/* The new copy takes the place of the old, whoever else has a part in that save. */
static void renew_copy(struct merge_offers *merge, struct piece *piece)
{
    const struct entry *old = manifest_get(merge->manifest, piece->path);
    if (piece->entry.side) {
        piece->entry.host = old->host;
        piece->entry.hosts = old->hosts;
        record(merge, piece->path, &piece->entry);
    }
    piece_done(piece);
}

/* NULL for removals. */
static const char *save_of(const struct piece *piece)
{
    return piece->entry.type == ENTRY_NONE ? NULL : piece->place.save;
}

/* Whether a part of the save has data, and none of its files is committed. */
static bool is_under_way(const struct merge_offers *merge, const struct piece *piece)
{
    SCOPED(freep) char *root = xstrndup(piece->path, piece->place.save_len);
    VEC_EACH(part, &merge->pool->parts) {
        if (str_eq(save_of(part->pieces.items), piece->place.save) && part_has_data(part)) {
            return *root && !manifest_get(merge->manifest, root);
        }
    }
    return false;
}

static void add_piece(struct merge_offers *merge, const struct offer *offer, struct map *parts,
                      struct piece *piece)
{
    struct pending_parts *pool = merge->pool;
    const char *key = save_of(piece) ?: "/";
    size_t slot = (uintptr_t)map_get(parts, key);
    if (slot == 0) {
        VEC_PUSH(&pool->parts, (struct part){.host = offer->host,
                                             .number = offer->number,
                                             .since_ms = offer->since_ms});
        slot = pool->parts.len;
        map_put(parts, key, (char *)NULL + slot);
    }
    VEC_PUSH(&pool->parts.items[slot - 1].pieces, TAKE_AND_SET(*piece, (struct piece){0}));
}

/* The numbered save that the host wrote last, of those that wait; or NULL. */
static const char *last_numbered(const struct pending_parts *pool, size_t host)
{
    const struct piece *last = NULL;
    VEC_EACH(part, &pool->parts) {
        VEC_EACH(piece, part->host == host ? &part->pieces : &(struct pieces){0}) {
            if (piece->place.save_len > 0 && piece_is_data(piece) &&
                (!last || piece->entry.mtime_ns >= last->entry.mtime_ns)) {
                last = piece;
            }
        }
    }
    return last ? last->place.save : NULL;
}

/* Makes two parts one, which has the later version of each path. */
static void fold(struct part *earlier, struct part *later)
{
    SCOPED(map_done) struct map paths = {0};
    VEC_EACH(piece, &later->pieces) {
        map_put(&paths, piece->path, NULL);
    }
    VEC_EACH(piece, &earlier->pieces) {
        if (map_has(&paths, piece->path)) {
            piece_done(piece);
        } else {
            VEC_PUSH(&later->pieces, TAKE_AND_SET(*piece, (struct piece){0}));
        }
    }
    later->number = earlier->number;
    later->since_ms = earlier->since_ms;
}

static void limit_versions(struct pending_parts *pool, size_t host, const char *save)
{
    struct part *oldest[2] = {0};
    size_t count = 0;
    VEC_EACH(part, &pool->parts) {
        if (part->host == host && str_eq(save_of(part->pieces.items), save) &&
            count++ < ARRAY_LEN(oldest)) {
            oldest[count - 1] = part;
        }
    }
    if (count > MAX_VERSIONS) {
        fold(oldest[0], oldest[1]);
        pending_parts_sweep(pool);
    }
}

static void take_pieces(struct merge_offers *merge, struct offer *offer)
{
    struct pending_parts *pool = merge->pool;
    struct seat *seat = &pool->seats.items[offer->host];
    SCOPED(map_done) struct map parts = {0};
    size_t first = pool->parts.len;
    VEC_EACH(piece, &offer->pieces) {
        piece->entry.host = offer->host;
        piece->entry.hosts = pool->seats.len;
        if (is_repeated(merge, piece)) {
            renew_copy(merge, piece);
        } else if (piece->entry.type != ENTRY_NONE && is_buried(pool, piece)) {
            piece_done(piece);
        } else if (piece_is_data(piece)) {
            seat->has_saved = true;
            add_piece(merge, offer, &parts, piece);
        }
    }
    VEC_EACH(piece, &offer->pieces) {
        if (piece->entry.type == ENTRY_FILE && !is_under_way(merge, piece)) {
            commit_piece(merge, piece); /* a growing one */
        } else if (piece->path && (piece->entry.type != ENTRY_NONE || seat->has_saved)) {
            add_piece(merge, offer, &parts, piece);
        }
    }
    const char *after = last_numbered(pool, offer->host);
    for (struct part *part = pool->parts.items + first; first < pool->parts.len; first++, part++) {
        part->after = part->pieces.items->place.save_len == 0 ? xstrdup(after) : NULL;
    }
    MAP_EACH(item, &parts) {
        limit_versions(pool, offer->host, item->key);
    }
}

bool merge_offers_hear(struct merge_offers *merge, struct offer *offer)
{
    struct pending_parts *pool = merge->pool;
    struct seat *seat = offer->host < pool->seats.len ? &pool->seats.items[offer->host] : NULL;
    if (!seat || !str_eq(seat->writer.id, offer->id) || offer->number <= seat->heard) {
        return true;
    }
    if (offer->number > seat->heard + 1) {
        return false;
    }
    seat->heard = offer->number;
    seat->state = offer->state;
    seat->sending_ms = offer->sending_ms;
    seat->alive_ms = MAX(seat->alive_ms, offer->alive_ms);
    offer->busy = TAKE_AND_SET(seat->busy, offer->busy);
    take_pieces(merge, offer);
    return true;
}

/* Whether the part is only the folder of a save that is over, or that another host has deleted. */
static bool is_hollow(const struct save_index *index, const struct save *save,
                      const struct part *part)
{
    if (save->has_entries || part_has_data(part)) {
        return false;
    }
    VEC_EACH(grave, &index->pool->graves) {
        if (str_eq(grave->save, save->name)) {
            return true;
        }
    }
    VEC_EACH(piece, &part->pieces) {
        if (piece->entry.type != ENTRY_DIR) {
            return false;
        }
    }
    return save_is_overtaken(save) && !index->all_ended_well;
}

/* A host that deletes a save before it has sent its part says nothing of it. It shows when that
 * host deletes a later one. */
static bool is_rotated_out(const struct pending_parts *pool, const struct save *save)
{
    if (save->parts.len == 0 || save->busy.len > 0 || !save_is_skipped(save)) {
        return false;
    }
    VEC_EACH(grave, &pool->graves) {
        SCOPED(freep) char *series = save_name_series(grave->save);
        if (str_eq(series, save->series) && strverscmp(grave->save, save->name) > 0) {
            return true;
        }
    }
    return false;
}

/* Removals wait for what their host had offered by then: it may be what replaces them. */
static bool are_replaced(const struct save_index *index, const struct part *removals)
{
    VEC_EACH(part, &index->pool->parts) {
        if (part->host == removals->host && part->number <= removals->number &&
            part_has_data(part) &&
            !save_is_overtaken(map_get(&index->saves, save_of(part->pieces.items)))) {
            return false;
        }
    }
    return true;
}

static void dig_grave(struct pending_parts *pool, const struct piece *piece)
{
    VEC_EACH(grave, &pool->graves) {
        if (str_eq(grave->save, piece->place.save)) {
            grave->swept_ns = MAX(grave->swept_ns, piece->swept_ns);
            return;
        }
    }
    if (pool->graves.len >= MAX_GRAVES) {
        free(pool->graves.items->save);
        memmove(pool->graves.items, pool->graves.items + 1,
                --pool->graves.len * sizeof(*pool->graves.items));
    }
    VEC_PUSH(&pool->graves, (struct grave){xstrdup(piece->place.save), piece->swept_ns});
}

/* What one host's removals ask for. */
struct wishes {
    struct map paths; /* pieces */
    struct map saves; /* the pieces that sweep one */
};

static bool is_unwanted(const struct wishes *wishes, const char *path, const struct entry *entry)
{
    const struct piece *piece = map_get(&wishes->paths, path);
    if (piece && entry->mtime_ns <= piece->entry.mtime_ns) {
        return true;
    }
    if (wishes->saves.len == 0) {
        return false;
    }
    SCOPED(save_name_done) struct save_name place = save_name_of(path, entry->type == ENTRY_DIR);
    piece = map_get(&wishes->saves, place.save);
    return piece && (entry->type == ENTRY_DIR || is_swept(entry, piece->swept_ns));
}

/* Never the last of the files, nor a folder with another host's. */
static void remove_committed(struct merge_offers *merge, const struct wishes *wishes)
{
    SCOPED(map_done) struct map doomed = {0};
    SCOPED(strv_done) struct strv kept = {0};
    bool has_survivor = false;
    bool takes_data = false;
    MAP_EACH(item, &merge->manifest->entries) {
        bool is_data = entry_is_data(item->value, item->key);
        if (is_unwanted(wishes, item->key, item->value)) {
            map_put(&doomed, item->key, NULL);
            takes_data |= is_data;
        } else {
            strv_add(&kept, item->key);
            has_survivor |= is_data;
        }
    }
    VEC_EACH(path, &kept) {
        for (char *slash; (slash = strrchr(*path, '/'));) {
            *slash = '\0';
            map_remove(&doomed, *path);
        }
    }
    MAP_EACH(item, &doomed) {
        if (has_survivor || !takes_data) {
            record(merge, item->key, &(struct entry){0});
        }
    }
}

static void carry_out_removals(struct merge_offers *merge, struct part *removals)
{
    struct wishes wishes = {0};
    VEC_EACH(piece, &removals->pieces) {
        map_put(&wishes.paths, piece->path, piece);
        /* Another host may well keep fewer saves than the one that knows which is best. */
        if (piece->swept_ns > 0 && removals->host == 0 && !piece->place.is_guess) {
            map_put(&wishes.saves, piece->place.save, piece);
            dig_grave(merge->pool, piece);
        }
    }
    remove_committed(merge, &wishes);
    VEC_EACH(part, &merge->pool->parts) {
        bool is_later = part->host == removals->host && part->number > removals->number;
        VEC_EACH(piece, &part->pieces) {
            if (!is_later && piece->entry.type != ENTRY_NONE &&
                is_unwanted(&wishes, piece->path, &piece->entry)) {
                piece_done(piece);
            }
        }
    }
    map_done(&wishes.paths);
    map_done(&wishes.saves);
    pieces_done(&removals->pieces);
}

enum fate { FATE_WAIT, FATE_COMMIT, FATE_DROP, FATE_REMOVE };

/* Sets the fate of each of the pool's parts. Removals have their turn once nothing else has. */
static void decide(const struct merge_offers *merge, enum fate *fates)
{
    struct pending_parts *pool = merge->pool;
    SCOPED(save_index_done) struct save_index index;
    save_index_init(&index, pool, merge->manifest);
    bool any = false;
    MAP_EACH(item, &index.saves) {
        const struct save *save = item->value;
        SCOPED(freep) bool *is_due = xcalloc(save->parts.len + 1, sizeof(bool));
        parts_complete_judge(&index, save, is_due);
        enum fate otherwise = is_rotated_out(pool, save) ? FATE_DROP : FATE_WAIT;
        for (size_t i = 0; i < save->parts.len; i++) {
            const struct part *part = save->parts.items[i];
            enum fate fate = is_hollow(&index, save, part) ? FATE_DROP
                             : is_due[i]                   ? FATE_COMMIT
                                                           : otherwise;
            fates[part - pool->parts.items] = fate;
            any |= fate != FATE_WAIT;
        }
    }
    for (size_t i = 0; !any && i < pool->parts.len; i++) {
        const struct part *part = &pool->parts.items[i];
        if (!save_of(part->pieces.items) && are_replaced(&index, part)) {
            fates[i] = FATE_REMOVE;
        }
    }
}

/* Returns whether anything changed. */
static bool resolve_once(struct merge_offers *merge)
{
    struct pending_parts *pool = merge->pool;
    SCOPED(freep) enum fate *fates = xcalloc(pool->parts.len, sizeof(*fates));
    decide(merge, fates);
    for (size_t i = 0; i < pool->parts.len; i++) {
        struct part *part = &pool->parts.items[i];
        VEC_EACH(piece, &part->pieces) {
            if (fates[i] == FATE_COMMIT) {
                commit_piece(merge, piece);
            }
        }
        if (fates[i] == FATE_REMOVE) {
            carry_out_removals(merge, part);
        } else if (fates[i] == FATE_DROP) {
            pieces_done(&part->pieces);
        }
    }
    size_t before = pool->parts.len;
    pending_parts_sweep(pool);
    return pool->parts.len < before;
}

void merge_offers_resolve(struct merge_offers *merge)
{
    do {
        VEC_EACH(seat, &merge->pool->seats) {
            seat->is_awaited = false;
        }
    } while (merge->pool->parts.len > 0 && resolve_once(merge));
}

static void abandon(struct merge_offers *merge, struct part *part)
{
    VEC_EACH(piece, &part->pieces) {
        if (piece->entry.side) {
            VEC_PUSH(&merge->abandoned, TAKE_AND_SET(*piece, (struct piece){0}));
        }
    }
    pieces_done(&part->pieces);
}

void merge_offers_seat(struct merge_offers *merge, const struct offer *request)
{
    struct pending_parts *pool = merge->pool;
    SCOPED(freep) char *run = pending_parts_run(pool->job, pool->attempt, pool->seats.len);
    struct seat *seat = request->host < pool->seats.len ? &pool->seats.items[request->host] : NULL;
    if (!seat || !str_eq(request->run, run) || !str_eq(request->replaces, seat->writer.id)) {
        return;
    }
    strv_done(&seat->busy);
    *seat = (struct seat){
        .name = seat->name, .state = SEAT_TAKEN, .writer = request->writer, .life = seat->life + 1};
    VEC_EACH(part, &pool->parts) {
        if (part->host == request->host || pool->seats.items[part->host].life < seat->life) {
            abandon(merge, part);
        }
    }
    pending_parts_sweep(pool);
}

void merge_offers_abandon(struct merge_offers *merge)
{
    VEC_EACH(part, &merge->pool->parts) {
        abandon(merge, part);
    }
    pending_parts_sweep(merge->pool);
}

void merge_offers_disband(struct merge_offers *merge)
{
    merge_offers_abandon(merge);
    pending_parts_done(merge->pool);
}
