#include "mirror/multihost/parts_complete.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/naming/frameworks.h"

/* How long a host's script must run on without a sign of a save, to have no part in it. */
#define EXCUSED_AFTER_MS (5 * MINUTE_MS)
#define GUESS_EXCUSED_AFTER_MS (15 * SECOND_MS)

static const char pointers[] = "latest*|last*|checkpoint";

/* The files of one shape in a cut. */
struct kind {
    const struct piece *first;
    bool is_sharded;     /* hosts have different ones */
    bool is_committed;   /* the save has had one before */
    bool awaits_all;     /* every host must have one */
    int64_t replaced_ms; /* the time of a committed one that is overwritten; or 0 */
    bool *hosts;
};

/* Some of a save's parts: of each host, those up to some point. */
struct cut {
    const struct save_index *index;
    const struct save *save;
    struct map files; /* the last piece for each path */
    struct map roles;
    struct map kinds;         /* by shape */
    const struct part **last; /* of each host, with data */
    struct map homes;         /* the part for each path */
    bool marks_seats;
    char *wait_reason;
};

static void kind_free(void *arg)
{
    struct kind *kind = arg;
    free(kind->hosts);
    free(kind);
}

static void cut_done(struct cut *cut)
{
    map_done(&cut->files);
    map_done(&cut->roles);
    map_done(&cut->homes);
    map_done_with(&cut->kinds, kind_free);
    free(cut->last);
    free(cut->wait_reason);
}

static size_t count_hosts(const struct cut *cut)
{
    return cut->index->pool->seats.len;
}

static void cut_add(struct cut *cut, struct part *part, struct piece *piece)
{
    struct kind *kind = map_get(&cut->kinds, piece->place.shape);
    if (!kind) {
        kind = xmalloc(sizeof(*kind));
        *kind = (struct kind){.first = piece, .hosts = xcalloc(count_hosts(cut), sizeof(bool))};
        map_put(&cut->kinds, piece->place.shape, kind);
    }
    const struct piece *other = map_get(&cut->files, piece->path);
    kind->is_sharded |= !other && kind->first->entry.host != piece->entry.host;
    kind->hosts[part->host] = true;
    cut->last[part->host] = part;
    map_put(&cut->roles, piece->place.role, NULL);
    if (!other || other->entry.host == part->host ||
        other->entry.mtime_ns < piece->entry.mtime_ns) {
        map_put(&cut->files, piece->path, piece);
        map_put(&cut->homes, piece->path, part);
    }
}

static void hold(struct cut *cut, const char *whom)
{
    if (!cut->wait_reason) {
        const struct map_entry *any = map_next(&cut->files, NULL);
        const struct piece *piece = any->value;
        SCOPED(freep) char *path = xstrndup(piece->path, piece->place.save_len ?: strlen(any->key));
        SCOPED(freep) char *text = xasprintf("%s is waiting for %s", path, whom);
        cut->wait_reason = utf8_printable(text);
    }
}

static bool is_like(const struct save_name *place, const char *shape)
{
    return !shape || str_eq(place->shape, shape);
}

/* Whether the host has a file of this shape, or of any for NULL, under way. One that has gone on to
 * a later save may have skipped this one. */
static bool is_at_work(const struct cut *cut, size_t host, const char *shape)
{
    bool found = cut->index->pool->seats.items[host].busy.len >= PENDING_PARTS_MAX_BUSY;
    for (const struct save *save = cut->save; save && !found; save = save->younger) {
        VEC_EACH(trace, &save->busy) {
            found |= trace->host == host && is_like(&trace->place, shape);
        }
        VEC_EACH(part, &save->parts) {
            VEC_EACH(piece, &(*part)->pieces) {
                found |= save != cut->save && (*part)->host == host && piece_is_data(piece) &&
                         is_like(&piece->place, shape);
            }
        }
    }
    return found;
}

/* Whether the host's script ran on for this long after a part that is later than `own_ns`, or came
 * to its end. */
static bool has_outlasted(const struct cut *cut, size_t host, int64_t own_ns, int64_t duration_ms)
{
    const struct seat *seat = &cut->index->pool->seats.items[host];
    int64_t until_ms = seat->state == SEAT_LEFT_CLEAN ? NEVER_MS : seat->alive_ms - duration_ms;
    VEC_EACH(part, &cut->save->parts) {
        int64_t part_ns = part_written_ns(*part);
        if ((*part)->host != host && part_ns > own_ns && part_ns / 1000000 < until_ms) {
            return true;
        }
    }
    return false;
}

/* Whether a host has saved some file twice since then. None does while the job hangs. */
static bool is_saved_again(const struct save *save, int64_t since_ns)
{
    SCOPED(map_done) struct map seen = {0};
    bool found = false;
    for (; save && !found; save = save->younger) {
        VEC_EACH(part, &save->parts) {
            VEC_EACH(piece, &(*part)->pieces) {
                SCOPED(freep) char *key = xasprintf("%zu %s", (*part)->host, piece->place.role);
                if (piece_is_data(piece) && piece->entry.mtime_ns > since_ns) {
                    found |= map_has(&seen, key);
                    map_put(&seen, key, NULL);
                }
            }
        }
    }
    return found;
}

static void hold_for(struct cut *cut, struct seat *seat)
{
    SCOPED(freep) char *whom = xasprintf("the part of %s", seat->name);
    hold(cut, whom);
    seat->is_awaited |= cut->marks_seats;
}

/* For a host that is known to have a part. */
static void await(struct cut *cut, size_t host)
{
    struct seat *seat = &cut->index->pool->seats.items[host];
    if (cut->wait_reason && (seat->is_awaited || !cut->marks_seats)) {
        return;
    }
    int64_t own_ns = cut->last[host] ? part_written_ns(cut->last[host]) : INT64_MIN;
    if (!has_outlasted(cut, host, own_ns, EXCUSED_AFTER_MS) || save_is_overtaken(cut->save) ||
        is_at_work(cut, host, NULL) || !is_saved_again(cut->save, own_ns)) {
        hold_for(cut, seat);
    }
}

/* For one that has a part only if the first host's "rank0.pt" is one of many. */
static void await_guess(struct cut *cut, size_t host, const char *shape)
{
    struct seat *seat = &cut->index->pool->seats.items[host];
    if (is_at_work(cut, host, shape) ||
        !(seat->state == SEAT_LEFT_STOPPED ||
          has_outlasted(cut, host, INT64_MIN, GUESS_EXCUSED_AFTER_MS))) {
        hold_for(cut, seat);
    }
}

/* For any file of the host's, unless some host has brought the one that it had. */
static void expect_host(struct cut *cut, size_t host, const struct save_name *place)
{
    if (!cut->last[host] && !map_has(&cut->roles, place->role)) {
        await(cut, host);
    }
}

/* A new numbered save comes from the hosts that wrote the ones before it. Returns whether one of
 * those is committed, and came from as many hosts as there are now. */
static bool expect_elders(struct cut *cut)
{
    const struct save *previous = cut->save->previous;
    for (; previous && previous->committed.len == 0; previous = previous->previous) {
        VEC_EACH(trace, &previous->busy) {
            expect_host(cut, trace->host, &trace->place);
        }
        VEC_EACH(part, &previous->parts) {
            VEC_EACH(piece, &(*part)->pieces) {
                if (piece_is_data(piece)) {
                    expect_host(cut, (*part)->host, &piece->place);
                }
            }
        }
    }
    previous = previous ?: save_overtaker(cut->save);
    bool is_alike = false;
    bool awaits_all = false;
    VEC_EACH(trace, previous ? &previous->committed : &(struct traces){0}) {
        if (trace->entry->hosts == count_hosts(cut)) {
            is_alike = true;
            expect_host(cut, trace->host, &trace->place);
        } else {
            awaits_all |= trace->host > 0 && save_name_has_rank(trace->path);
        }
    }
    for (size_t host = 0; awaits_all && host < count_hosts(cut); host++) {
        if (!cut->last[host]) {
            await(cut, host);
        }
    }
    return is_alike;
}

/* A shard that is overwritten goes with those that were last saved with it. */
static void expect_companions(struct cut *cut)
{
    VEC_EACH(trace, &cut->save->committed) {
        struct kind *kind = map_get(&cut->kinds, trace->place.shape);
        if (kind) {
            kind->is_committed |= trace->entry->hosts == count_hosts(cut);
        }
        if (kind && map_has(&cut->files, trace->path)) {
            kind->replaced_ms = trace->entry->mtime_ns / 1000000;
        }
    }
    VEC_EACH(trace, &cut->save->committed) {
        struct kind *kind = map_get(&cut->kinds, trace->place.shape);
        if (!kind || !kind->replaced_ms || map_has(&cut->files, trace->path) ||
            llabs(trace->entry->mtime_ns / 1000000 - kind->replaced_ms) >= EXCUSED_AFTER_MS) {
            continue;
        }
        if (trace->entry->hosts != count_hosts(cut)) {
            kind->awaits_all |= trace->host > 0 && !kind->is_committed;
        } else if (!kind->hosts[trace->host]) {
            await(cut, trace->host);
        }
    }
}

/* Whether the names of the files like `model` leave no doubt that each rank writes one. */
static bool is_per_rank(const struct save *save, const struct piece *model)
{
    long rank = save_name_named_rank(model->path);
    bool found = save_name_is_per_rank(model->path);
    VEC_EACH(part, &save->parts) {
        VEC_EACH(piece, &(*part)->pieces) {
            found |= rank >= 0 && is_like(&piece->place, model->place.shape) &&
                     ((*part)->host > 0 || save_name_named_rank(piece->path) != rank);
        }
    }
    return found;
}

static void expect_hosts(struct cut *cut)
{
    bool is_new = cut->save->is_numbered && cut->save->committed.len == 0;
    bool has_precedent = is_new && expect_elders(cut);
    expect_companions(cut);
    VEC_EACH(trace, &cut->save->busy) {
        const struct kind *kind = map_get(&cut->kinds, trace->place.shape);
        if (!map_has(&cut->files, trace->path) && (is_new || (kind && !kind->hosts[trace->host]))) {
            await(cut, trace->host);
        }
    }
    MAP_EACH(item, &cut->kinds) {
        const struct kind *kind = item->value;
        bool is_first = !has_precedent && !kind->is_committed;
        bool awaits_all = kind->awaits_all || (is_first && is_per_rank(cut->save, kind->first));
        bool may_await_all = is_first && save_name_named_rank(kind->first->path) >= 0;
        for (size_t host = 0; host < count_hosts(cut); host++) {
            if (!kind->hosts[host] && awaits_all) {
                await(cut, host);
            } else if (!kind->hosts[host] && may_await_all) {
                await_guess(cut, host, item->key);
            }
        }
    }
}

static bool is_timed(const struct cut *cut, const struct piece *piece)
{
    const struct kind *kind = map_get(&cut->kinds, piece->place.shape);
    return kind->is_sharded || piece->needs.len > 0;
}

/* Shards under fixed names are of one save if they are nearer to each other than to their last. */
static void expect_same_time(struct cut *cut)
{
    int64_t newest_ns = INT64_MIN;
    int64_t gap_ns = INT64_MAX;
    MAP_EACH(item, &cut->files) {
        const struct piece *piece = item->value;
        if (is_timed(cut, piece)) {
            newest_ns = MAX(newest_ns, piece->entry.mtime_ns);
            gap_ns = MIN(gap_ns, piece->gap_ns ?: INT64_MAX);
        }
    }
    MAP_EACH(item, &cut->files) {
        const struct piece *piece = item->value;
        if (is_timed(cut, piece) && newest_ns / 2 - piece->entry.mtime_ns / 2 > gap_ns / 4) {
            await(cut, piece->entry.host);
        }
    }
}

static char *beside(const char *path, const char *name)
{
    return xasprintf("%.*s%s", (int)(path_base(path) - path), path, name);
}

/* Shards wait for the file that lists them, and it for all that it lists. */
static void expect_listed(struct cut *cut)
{
    MAP_EACH(item, &cut->files) {
        const struct piece *piece = item->value;
        VEC_EACH(name, &piece->needs) {
            SCOPED(freep) char *path = beside(piece->path, *name);
            if (!map_has(&cut->files, path)) {
                SCOPED(freep) char *whom = xasprintf("%s, from another host", *name);
                hold(cut, whom);
            }
        }
        const char *list = frameworks_list_of(path_base(piece->path));
        SCOPED(freep) char *path = list ? beside(piece->path, list) : NULL;
        const struct part *home = map_get(&cut->homes, piece->path);
        const struct part *lister = path ? map_get(&cut->homes, path) : NULL;
        if (path && (!lister || (lister->host == home->host && lister->number < home->number))) {
            hold(cut, list);
        }
    }
}

static bool has_pointer(const struct part *part)
{
    VEC_EACH(piece, &part->pieces) {
        if (piece->entry.type == ENTRY_LINK || frameworks_match(pointers, path_base(piece->path))) {
            return true;
        }
    }
    return false;
}

/* What a host writes after a numbered save may name it. */
static void expect_forerunners(struct cut *cut)
{
    for (size_t host = 0; host < count_hosts(cut); host++) {
        const struct part *part = cut->last[host];
        if (!part || !part->after) {
            continue;
        }
        const struct save *save = map_get(&cut->index->saves, part->after);
        bool is_lost = !save || save->parts.len == 0 || save_is_overtaken(save);
        if (!(save && save->committed.len > 0) && (!is_lost || has_pointer(part))) {
            hold(cut, part->after);
        }
    }
}

static bool has_forebear(const struct save *save)
{
    while (save && save->committed.len == 0) {
        save = save->previous;
    }
    return save != NULL;
}

/* NULL if the parts that are due make up a whole save. */
static char *find_wait_reason(const struct save_index *index, const struct save *save,
                              const bool *is_due, bool marks_seats)
{
    SCOPED(cut_done) struct cut cut = {.index = index, .save = save, .marks_seats = marks_seats};
    cut.last = xcalloc(count_hosts(&cut), sizeof(*cut.last));
    for (size_t i = 0; i < save->parts.len; i++) {
        VEC_EACH(piece, &save->parts.items[i]->pieces) {
            if (is_due[i] && piece_is_data(piece)) {
                cut_add(&cut, save->parts.items[i], piece);
            }
        }
    }
    bool is_skipped = save_is_skipped(save);
    bool is_stray = save->committed.len == 0 && save_is_overtaken(save) && !is_skipped;
    if (is_skipped || (!index->all_ended_well && !is_stray)) {
        expect_hosts(&cut);
        expect_same_time(&cut);
    }
    if (is_skipped || !index->all_ended_well || has_forebear(save)) {
        expect_listed(&cut);
        expect_forerunners(&cut);
    }
    return TAKE(cut.wait_reason);
}

/* Takes the part that was written last out of those that are due, with whatever its host offered
 * after it. False if that host would be left with none. */
static bool step_back(const struct save *save, bool *is_due)
{
    size_t newest = 0;
    int64_t newest_ns = INT64_MIN;
    for (size_t i = 0; i < save->parts.len; i++) {
        int64_t part_ns = is_due[i] ? part_written_ns(save->parts.items[i]) : INT64_MIN;
        if (part_ns >= newest_ns) {
            newest = i;
            newest_ns = part_ns;
        }
    }
    bool has_earlier = false;
    for (size_t i = 0; i < save->parts.len; i++) {
        if (save->parts.items[i]->host == save->parts.items[newest]->host) {
            is_due[i] &= i < newest;
            has_earlier |= is_due[i] && part_has_data(save->parts.items[i]);
        }
    }
    return has_earlier;
}

void parts_complete_judge(const struct save_index *index, const struct save *save, bool *is_due)
{
    if (save->parts.len == 0) {
        return;
    }
    bool has_data = false;
    VEC_EACH(part, &save->parts) {
        has_data |= part_has_data(*part);
    }
    /* A framework would take even the empty folder of a save for its latest. */
    bool is_whole = has_data || save->has_entries || index->all_ended_well ||
                    (!save->is_numbered && save->busy.len == 0);
    memset(is_due, is_whole, save->parts.len);
    SCOPED(freep) char *wait_reason = has_data ? find_wait_reason(index, save, is_due, true) : NULL;
    for (is_whole &= !wait_reason; wait_reason && !is_whole && step_back(save, is_due);) {
        SCOPED(freep) char *earlier = find_wait_reason(index, save, is_due, false);
        is_whole = !earlier;
    }
    for (size_t i = 0; i < save->parts.len; i++) {
        struct part *part = save->parts.items[i];
        is_due[i] &= is_whole;
        str_assign(&part->wait_reason,
                   part_has_data(part) && !save_is_overtaken(save) ? wait_reason : NULL);
    }
}
