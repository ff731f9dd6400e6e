#include "mirror/multihost/membership.h"

#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/remote/writer_lock.h"

enum { SEAT_FORMAT = 1 };

/* The writer that speaks most for another run being alive; NULL if all have left or died. */
static const struct writer_id *find_occupant(const struct lookout *lookout)
{
    const struct writer_id *found = NULL;
    for (size_t i = 0; i <= lookout->pool.seats.len; i++) {
        const struct seat *seat =
            i < lookout->pool.seats.len ? &lookout->pool.seats.items[i] : NULL;
        const struct writer_id *writer = seat ? &seat->writer : &lookout->head.writer;
        if (seat ? seat->state != SEAT_TAKEN
                 : !writer->id[0] || lookout_is_colleagues_turn(lookout)) {
            continue;
        }
        enum writer_life life = claim_judge(writer);
        if (life == WRITER_ALIVE) {
            return writer;
        }
        found = life == WRITER_UNKNOWN ? writer : found;
    }
    return found;
}

/* Sets *ret_over, unless it is too early to tell. Fails if the run in the head is alive. */
static bool judge_run(const struct lookout *lookout, bool *told, bool *ret_over, struct error *err)
{
    const struct writer_id *occupant = find_occupant(lookout);
    if (occupant && (claim_judge(occupant) == WRITER_ALIVE ||
                     (lookout->has_changed && !lookout_is_colleagues_turn(lookout)))) {
        return claim_refuse(lookout->site.store, occupant, "is mirroring to", err);
    }
    *ret_over = !occupant || lookout_has_lapsed(lookout);
    if (!*ret_over && !TAKE_AND_SET(*told, true)) {
        claim_tell_of_wait(occupant);
    }
    return true;
}

bool seating_disband(const struct lookout_site *site, struct progress *progress, struct error *err)
{
    SCOPED(lookout_done) struct lookout own;
    struct lookout *lookout = &own;
    lookout_init(lookout, site);
    bool told = false;
    for (int64_t pause_ms = 0; lookout_refresh(lookout, progress, err);) {
        bool is_over = false;
        if (!lookout->head.pool || !judge_run(lookout, &told, &is_over, err)) {
            return !lookout->head.pool;
        }
        struct turn turn = lookout_next_turn(lookout, progress);
        turn.takes_over = true;
        if ((is_over && lookout_is_turn_free(lookout) && !turn_take(&turn, err) &&
             err->kind != ERROR_CONFLICT) ||
            !progress_sleep(progress, lookout_pause_ms(lookout, &pause_ms), err)) {
            break;
        }
    }
    return false;
}

struct joining {
    const struct mirror_team *team;
    char *asked; /* the holder whose seat we last asked for in the store */
    bool told;
};

static void joining_done(struct joining *joining)
{
    free(joining->asked);
}

static bool ask_for_seat(struct lookout *lookout, struct joining *joining,
                         struct progress *progress, struct error *err)
{
    const struct mirror_team *team = joining->team;
    const struct seat *seat = lookout_seat(lookout);
    if (seat && seat->state == SEAT_TAKEN && claim_judge(&seat->writer) == WRITER_ALIVE) {
        return claim_refuse(lookout->site.store, &seat->writer, "is mirroring to", err);
    }
    /* A job has one attempt at a time, whatever a host that was cut off believes. */
    bool may_enter = seat || (str_eq(lookout->pool.job, team->job) && lookout->pool.attempt > 0 &&
                              lookout->pool.attempt < team->attempt);
    if (!may_enter && !judge_run(lookout, &joining->told, &may_enter, err)) {
        return false;
    }
    struct turn turn = lookout_next_turn(lookout, progress);
    turn.takes_over = !seat || pool_all_left(&lookout->pool, false);
    struct offer request = {.host = lookout->host,
                            .writer = lookout->self,
                            .run = lookout->run,
                            .replaces = turn.takes_over ? "" : (char *)seat->writer.id};
    turn.team = team;
    turn.request = &request;
    if (may_enter && lookout_is_turn_free(lookout)) {
        return turn_take(&turn, err) || err->kind == ERROR_CONFLICT;
    }
    if (turn.takes_over || str_eq(joining->asked, request.replaces)) {
        return true;
    }
    str_assign(&joining->asked, request.replaces);
    SCOPED(freep) char *text = offer_format(&request);
    return turn_submit(lookout->site.store, lookout->self.id, 0, text, progress, err);
}

bool seating_take(struct lookout *lookout, const struct mirror_team *team,
                  struct progress *progress, struct error *err)
{
    if (team->hosts->len > POOL_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "at most %d hosts can share a prefix", POOL_MAX_HOSTS);
    }
    lookout->host = team->self;
    lookout->hosts = team->hosts->len;
    lookout->run = pool_run(team->job, team->attempt, lookout->hosts);
    SCOPED(joining_done) struct joining joining = {.team = team};
    int64_t pause_ms = 0;
    for (bool is_first = true; lookout_refresh(lookout, progress, err); is_first = false) {
        if (lookout_is_seated(lookout)) {
            return true;
        }
        if (!is_first && !(progress_sleep(progress, lookout_pause_ms(lookout, &pause_ms), err) &&
                           lookout_refresh(lookout, progress, err))) {
            break;
        }
        if (!lookout_is_seated(lookout) && !ask_for_seat(lookout, &joining, progress, err)) {
            break;
        }
    }
    return false;
}

void seating_remember(const struct lookout *lookout)
{
    SCOPED(freep) char *path = path_join(lookout->site.state_dir, SEATING_FILE);
    SCOPED_JSON json_t *json = json_pack(
        "{s:i, s:o, s:I, s:I, s:s}", "format", SEAT_FORMAT, "run", json_text(lookout->run), "host",
        (json_int_t)lookout->host, "hosts", (json_int_t)lookout->hosts, "id", lookout->self.id);
    struct error err;
    if (!json_write(path, json, 0600, &err)) {
        log_warning(
            "%s: %s; if this host is killed, what it has not stored cannot join the others'",
            lookout->site.label, err.text);
    }
}

bool seating_is_remembered(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, SEATING_FILE);
    return fs_exists(path);
}

void seating_forget(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, SEATING_FILE);
    unlink(path);
}

bool seating_recall(struct lookout *lookout, struct error *err)
{
    SCOPED(freep) char *path = path_join(lookout->site.state_dir, SEATING_FILE);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, MIB, &json, err)) {
        return false;
    }
    const char *id = json_get_str(json, "id");
    if (json_get_int(json, "format", 0) != SEAT_FORMAT || !manifest_is_record_name(id)) {
        return error_set(err, ERROR_INVALID, "%s is damaged, or a newer Spotter wrote it", path);
    }
    snprintf(lookout->self.id, sizeof(lookout->self.id), "%s", id);
    lookout->run = xstrdup(json_get_str(json, "run") ?: "");
    lookout->host = (size_t)json_get_int(json, "host", 0);
    lookout->hosts = (size_t)MIN(MAX(json_get_int(json, "hosts", 0), 2), POOL_MAX_HOSTS);
    return true;
}
