#include "host/agent/agent_barriers.h"

#include "host/peer/barrier.h"
#include "spec/ports.h"

struct agent_barriers {
    struct agent_barriers_options options;
    struct peer_group *peers;
    struct barrier *start;
    struct barrier *end;
};

bool agent_barriers_join(struct loop *loop, const struct attempt *attempt,
                         const struct agent_barriers_options *options,
                         struct agent_barriers **ret_barriers, struct error *err)
{
    const struct spec *spec = attempt->spec;
    const struct roster *roster = &attempt->roster;
    if (spec->hosts.len == 1) {
        *ret_barriers = NULL;
        return true;
    }
    if (roster->addresses.len != spec->hosts.len || !roster->secret) {
        return error_set(err, ERROR_CORRUPT, "the list of the attempt's hosts cannot be read");
    }
    const struct peer_group_options joining = {
        .hosts = spec->hosts.items,
        .self = attempt->host_index,
        .leader = roster->addresses.items[0],
        .port = ports_get(roster->base_port, PORT_AGENTS, 0),
        .secret = roster->secret,
        .start_timeout_ms = spec->start_timeout_ms,
        .host_timeout_ms = spec->host_timeout_ms,
        .on_alarm = options->on_alarm,
        .arg = options->arg,
    };
    struct peer_group *peers;
    if (!peer_group_start(loop, &joining, &peers, err)) {
        return false;
    }
    struct agent_barriers *barriers = xmalloc(sizeof(*barriers));
    *barriers = (struct agent_barriers){*options, peers, barrier_new(peers, "start"),
                                        barrier_new(peers, "end")};
    *ret_barriers = barriers;
    return true;
}

void agent_barriers_leave(struct agent_barriers *barriers)
{
    if (barriers) {
        barrier_free(barriers->start);
        barrier_free(barriers->end);
        peer_group_free(barriers->peers);
        free(barriers);
    }
}

struct peer_group *agent_barriers_peers(const struct agent_barriers *barriers)
{
    return barriers ? barriers->peers : NULL;
}

void agent_barriers_raise(struct agent_barriers *barriers, enum peer_cause cause, int64_t span_ms)
{
    if (barriers) {
        peer_group_raise(barriers->peers, cause, span_ms);
    }
}

static bool may_start(void *arg)
{
    const struct agent_barriers *barriers = arg;
    if (barriers->options.is_ending(barriers->options.arg)) {
        return true;
    }
    return peer_group_self(barriers->peers) > 0 ? barrier_result(barriers->start) != NULL
                                                : !barrier_lacks(barriers->start, PEER_AWAITED) &&
                                                      !barrier_lacks(barriers->start, PEER_PRESENT);
}

void agent_barriers_await_start(struct agent_barriers *barriers)
{
    if (!barriers) {
        return;
    }
    barrier_answer(barriers->start, json_true());
    peer_group_wait(barriers->peers, may_start, barriers);
    if (peer_group_self(barriers->peers) == 0 &&
        !barriers->options.is_ending(barriers->options.arg)) {
        barrier_close(barriers->start, json_true());
    }
}

static bool all_have_ended(void *barriers)
{
    return !barrier_lacks(((const struct agent_barriers *)barriers)->end, PEER_PRESENT);
}

void agent_barriers_await_end(struct agent_barriers *barriers, bool share_stored,
                              struct strv *sharers)
{
    if (!barriers) {
        return;
    }
    barrier_answer(barriers->end, json_boolean(share_stored));
    if (peer_group_self(barriers->peers) > 0) {
        return;
    }
    peer_group_wait(barriers->peers, all_have_ended, barriers);
    for (size_t i = 1; i < peer_group_size(barriers->peers); i++) {
        if (json_is_true(json_array_get(barrier_answers(barriers->end), i))) {
            strv_add(sharers, peer_group_name(barriers->peers, i));
        }
    }
}
