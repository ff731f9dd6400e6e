#include "mirror/multihost/head_poll.h"

#include <string.h>

#include "base/str.h"
#include "formats/crc.h"
#include "mirror/remote/writer_lock.h"

enum {
    BUSY_POLL_MS = 250,
    POLL_MS_A_HOST = 20, /* so that all hosts together read the head 50 times a second */
};

void head_poll_init(struct head_poll *poll, const struct head_poll_site *site)
{
    *poll = (struct head_poll){.site = *site, .self = writer_lock_identify()};
}

void head_poll_done(struct head_poll *poll)
{
    free(poll->run);
    head_done(&poll->head);
    pending_parts_done(&poll->pool);
}

bool head_poll_refresh(struct head_poll *poll, struct progress *progress, struct error *err)
{
    SCOPED(head_done) struct head head = {0};
    SCOPED(pending_parts_done) struct pending_parts pool = {0};
    if ((!head_read(poll->site.store, progress, &head, &poll->object, err) &&
         err->kind != ERROR_NOT_FOUND) ||
        !pending_parts_parse(&pool, head.pool, err)) {
        return false;
    }
    if (poll->unchanged_ms == 0 || head.turn != poll->head.turn) {
        poll->has_changed = poll->unchanged_ms != 0;
        poll->unchanged_ms = clock_now_ms();
    }
    head = TAKE_AND_SET(poll->head, head);
    pool = TAKE_AND_SET(poll->pool, pool);
    return true;
}

const struct seat *head_poll_seat(const struct head_poll *poll)
{
    const struct pending_parts *pool = &poll->pool;
    SCOPED(freep) char *run = pending_parts_run(pool->job, pool->attempt, pool->seats.len);
    return str_eq(run, poll->run) && poll->host < pool->seats.len ? &pool->seats.items[poll->host]
                                                                  : NULL;
}

bool head_poll_is_seated(const struct head_poll *poll)
{
    const struct seat *seat = head_poll_seat(poll);
    return seat && str_eq(seat->writer.id, poll->self.id);
}

bool head_poll_has_lapsed(const struct head_poll *poll)
{
    return clock_now_ms() - poll->unchanged_ms > WRITER_LOCK_LAPSE_MS ||
           writer_lock_is_long_lapsed(&poll->object);
}

bool head_poll_is_turn_free(const struct head_poll *poll)
{
    const struct writer_id *writer = &poll->head.writer;
    return !writer->id[0] || writer_lock_judge(writer) == WRITER_DEAD || head_poll_has_lapsed(poll);
}

static uint32_t mark_of(const struct head_poll *poll)
{
    return poll->run ? crc32c_add(0, poll->run, strlen(poll->run)) | 1 : 0;
}

bool head_poll_is_colleagues_turn(const struct head_poll *poll)
{
    return poll->run && poll->head.writer.mark == mark_of(poll);
}

struct shared_commit head_poll_next_turn(const struct head_poll *poll, struct progress *progress)
{
    return (struct shared_commit){.store = poll->site.store,
                                  .label = poll->site.label,
                                  .progress = progress,
                                  .width = poll->site.width,
                                  .after = poll->head.turn,
                                  .mark = mark_of(poll),
                                  .has_chores = poll->has_chores};
}

int64_t head_poll_pause_ms(const struct head_poll *poll, int64_t *pause_ms)
{
    int64_t each_ms = POLL_MS_A_HOST * (int64_t)MAX(poll->hosts, 1);
    *pause_ms =
        MIN(MAX(2 * *pause_ms, each_ms / 2), MIN(MAX(each_ms, BUSY_POLL_MS), HEAD_POLL_IDLE_MS));
    return *pause_ms / 2 + (clock_now_ms() + (int64_t)poll->host * 7919) % MAX(*pause_ms, 1);
}
