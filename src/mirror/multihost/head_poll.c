#include "mirror/multihost/head_poll.h"

#include <string.h>

#include "base/str.h"
#include "formats/crc.h"
#include "mirror/remote/writer_lock.h"

enum {
    BUSY_POLL_MS = 250,
    POLL_MS_A_HOST = 20, /* so that all hosts together read the head 50 times a second */
};

void lookout_init(struct lookout *lookout, const struct lookout_site *site)
{
    *lookout = (struct lookout){.site = *site, .self = claim_identify()};
}

void lookout_done(struct lookout *lookout)
{
    free(lookout->run);
    head_done(&lookout->head);
    pool_done(&lookout->pool);
}

bool lookout_refresh(struct lookout *lookout, struct progress *progress, struct error *err)
{
    SCOPED(head_done) struct head head = {0};
    SCOPED(pool_done) struct pool pool = {0};
    if ((!head_read(lookout->site.store, progress, &head, &lookout->object, err) &&
         err->kind != ERROR_NOT_FOUND) ||
        !pool_parse(&pool, head.pool, err)) {
        return false;
    }
    if (lookout->unchanged_ms == 0 || head.turn != lookout->head.turn) {
        lookout->has_changed = lookout->unchanged_ms != 0;
        lookout->unchanged_ms = clock_now_ms();
    }
    head = TAKE_AND_SET(lookout->head, head);
    pool = TAKE_AND_SET(lookout->pool, pool);
    return true;
}

const struct seat *lookout_seat(const struct lookout *lookout)
{
    const struct pool *pool = &lookout->pool;
    SCOPED(freep) char *run = pool_run(pool->job, pool->attempt, pool->seats.len);
    return str_eq(run, lookout->run) && lookout->host < pool->seats.len
               ? &pool->seats.items[lookout->host]
               : NULL;
}

bool lookout_is_seated(const struct lookout *lookout)
{
    const struct seat *seat = lookout_seat(lookout);
    return seat && str_eq(seat->writer.id, lookout->self.id);
}

bool lookout_has_lapsed(const struct lookout *lookout)
{
    return clock_now_ms() - lookout->unchanged_ms > CLAIM_LAPSE_MS ||
           claim_is_long_lapsed(&lookout->object);
}

bool lookout_is_turn_free(const struct lookout *lookout)
{
    const struct writer_id *writer = &lookout->head.writer;
    return !writer->id[0] || claim_judge(writer) == WRITER_DEAD || lookout_has_lapsed(lookout);
}

static uint32_t mark_of(const struct lookout *lookout)
{
    return lookout->run ? crc32c_add(0, lookout->run, strlen(lookout->run)) | 1 : 0;
}

bool lookout_is_colleagues_turn(const struct lookout *lookout)
{
    return lookout->run && lookout->head.writer.mark == mark_of(lookout);
}

struct turn lookout_next_turn(const struct lookout *lookout, struct progress *progress)
{
    return (struct turn){.store = lookout->site.store,
                         .label = lookout->site.label,
                         .progress = progress,
                         .width = lookout->site.width,
                         .after = lookout->head.turn,
                         .mark = mark_of(lookout),
                         .has_chores = lookout->has_chores};
}

int64_t lookout_pause_ms(const struct lookout *lookout, int64_t *pause_ms)
{
    int64_t each_ms = POLL_MS_A_HOST * (int64_t)MAX(lookout->hosts, 1);
    *pause_ms =
        MIN(MAX(2 * *pause_ms, each_ms / 2), MIN(MAX(each_ms, BUSY_POLL_MS), LOOKOUT_IDLE_MS));
    return *pause_ms / 2 + (clock_now_ms() + (int64_t)lookout->host * 7919) % MAX(*pause_ms, 1);
}
