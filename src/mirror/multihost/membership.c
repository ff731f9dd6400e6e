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
static const struct writer_id *find_occupant(const struct head_poll *poll)
{
    const struct writer_id *found = NULL;
    for (size_t i = 0; i <= poll->pool.seats.len; i++) {
        const struct seat *seat = i < poll->pool.seats.len ? &poll->pool.seats.items[i] : NULL;
        const struct writer_id *writer = seat ? &seat->writer : &poll->head.writer;
        if (seat ? seat->state != SEAT_TAKEN
                 : !writer->id[0] || head_poll_is_colleagues_turn(poll)) {
            continue;
        }
        enum writer_life life = writer_lock_judge(writer);
        if (life == WRITER_ALIVE) {
            return writer;
        }
        found = life == WRITER_UNKNOWN ? writer : found;
    }
    return found;
}

/* Sets *ret_over, unless it is too early to tell. Fails if the run in the head is alive. */
static bool judge_run(const struct head_poll *poll, bool *told, bool *ret_over, struct error *err)
{
    const struct writer_id *occupant = find_occupant(poll);
    if (occupant && (writer_lock_judge(occupant) == WRITER_ALIVE ||
                     (poll->has_changed && !head_poll_is_colleagues_turn(poll)))) {
        return writer_lock_refuse(poll->site.store, occupant, "is mirroring to", err);
    }
    *ret_over = !occupant || head_poll_has_lapsed(poll);
    if (!*ret_over && !TAKE_AND_SET(*told, true)) {
        writer_lock_tell_of_wait(occupant);
    }
    return true;
}

bool membership_disband(const struct head_poll_site *site, struct progress *progress,
                        struct error *err)
{
    SCOPED(head_poll_done) struct head_poll own;
    struct head_poll *poll = &own;
    head_poll_init(poll, site);
    bool told = false;
    for (int64_t pause_ms = 0; head_poll_refresh(poll, progress, err);) {
        bool is_over = false;
        if (!poll->head.pool || !judge_run(poll, &told, &is_over, err)) {
            return !poll->head.pool;
        }
        struct shared_commit turn = head_poll_next_turn(poll, progress);
        turn.takes_over = true;
        if ((is_over && head_poll_is_turn_free(poll) && !shared_commit_take_turn(&turn, err) &&
             err->kind != ERROR_CONFLICT) ||
            !progress_sleep(progress, head_poll_pause_ms(poll, &pause_ms), err)) {
            break;
        }
    }
    return false;
}

struct joining {
    const struct mirror_hosts *group;
    char *asked; /* the holder whose seat we last asked for in the store */
    bool told;
};

static void joining_done(struct joining *joining)
{
    free(joining->asked);
}

static bool ask_for_seat(struct head_poll *poll, struct joining *joining, struct progress *progress,
                         struct error *err)
{
    const struct mirror_hosts *group = joining->group;
    const struct seat *seat = head_poll_seat(poll);
    if (seat && seat->state == SEAT_TAKEN && writer_lock_judge(&seat->writer) == WRITER_ALIVE) {
        return writer_lock_refuse(poll->site.store, &seat->writer, "is mirroring to", err);
    }
    /* A job has one attempt at a time, whatever a host that was cut off believes. */
    bool may_enter = seat || (str_eq(poll->pool.job, group->job) && poll->pool.attempt > 0 &&
                              poll->pool.attempt < group->attempt);
    if (!may_enter && !judge_run(poll, &joining->told, &may_enter, err)) {
        return false;
    }
    struct shared_commit turn = head_poll_next_turn(poll, progress);
    turn.takes_over = !seat || pending_parts_all_left(&poll->pool, false);
    struct offer request = {.host = poll->host,
                            .writer = poll->self,
                            .run = poll->run,
                            .replaces = turn.takes_over ? "" : (char *)seat->writer.id};
    turn.group = group;
    turn.request = &request;
    if (may_enter && head_poll_is_turn_free(poll)) {
        return shared_commit_take_turn(&turn, err) || err->kind == ERROR_CONFLICT;
    }
    if (turn.takes_over || str_eq(joining->asked, request.replaces)) {
        return true;
    }
    str_assign(&joining->asked, request.replaces);
    SCOPED(freep) char *text = offer_format(&request);
    return shared_commit_submit(poll->site.store, poll->self.id, 0, text, progress, err);
}

bool membership_take(struct head_poll *poll, const struct mirror_hosts *group,
                     struct progress *progress, struct error *err)
{
    if (group->hosts->len > PENDING_PARTS_MAX_HOSTS) {
        return error_set(err, ERROR_INVALID, "at most %d hosts can share a prefix",
                         PENDING_PARTS_MAX_HOSTS);
    }
    poll->host = group->self;
    poll->hosts = group->hosts->len;
    poll->run = pending_parts_run(group->job, group->attempt, poll->hosts);
    SCOPED(joining_done) struct joining joining = {.group = group};
    int64_t pause_ms = 0;
    for (bool is_first = true; head_poll_refresh(poll, progress, err); is_first = false) {
        if (head_poll_is_seated(poll)) {
            return true;
        }
        if (!is_first && !(progress_sleep(progress, head_poll_pause_ms(poll, &pause_ms), err) &&
                           head_poll_refresh(poll, progress, err))) {
            break;
        }
        if (!head_poll_is_seated(poll) && !ask_for_seat(poll, &joining, progress, err)) {
            break;
        }
    }
    return false;
}

void membership_remember(const struct head_poll *poll)
{
    SCOPED(freep) char *path = path_join(poll->site.state_dir, MEMBERSHIP_FILE);
    SCOPED_JSON json_t *json = json_pack("{s:i, s:o, s:I, s:I, s:s}", "format", SEAT_FORMAT, "run",
                                         json_text(poll->run), "host", (json_int_t)poll->host,
                                         "hosts", (json_int_t)poll->hosts, "id", poll->self.id);
    struct error err;
    if (!json_write(path, json, 0600, &err)) {
        log_warning(
            "%s: %s; if this host is killed, what it has not stored cannot join the others'",
            poll->site.label, err.text);
    }
}

bool membership_is_remembered(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, MEMBERSHIP_FILE);
    return fs_exists(path);
}

void membership_forget(const char *state_dir)
{
    SCOPED(freep) char *path = path_join(state_dir, MEMBERSHIP_FILE);
    unlink(path);
}

bool membership_recall(struct head_poll *poll, struct error *err)
{
    SCOPED(freep) char *path = path_join(poll->site.state_dir, MEMBERSHIP_FILE);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, MIB, &json, err)) {
        return false;
    }
    const char *id = json_get_str(json, "id");
    if (json_get_int(json, "format", 0) != SEAT_FORMAT || !manifest_is_record_name(id)) {
        return error_set(err, ERROR_INVALID, "%s is damaged, or a newer Spotter wrote it", path);
    }
    snprintf(poll->self.id, sizeof(poll->self.id), "%s", id);
    poll->run = xstrdup(json_get_str(json, "run") ?: "");
    poll->host = (size_t)json_get_int(json, "host", 0);
    poll->hosts = (size_t)MIN(MAX(json_get_int(json, "hosts", 0), 2), PENDING_PARTS_MAX_HOSTS);
    return true;
}
