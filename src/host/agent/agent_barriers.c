#include "host/agent/agent_barriers.h"

#include "host/peer/barrier.h"
#include "spec/ports.h"

struct team {
    struct team_options options;
    struct crew *crew;
    struct rollcall *start;
    struct rollcall *end;
};

bool team_join(struct loop *loop, const struct attempt *attempt, const struct team_options *options,
               struct team **ret_team, struct error *err)
{
    const struct spec *spec = attempt->spec;
    const struct roster *roster = &attempt->roster;
    if (spec->hosts.len == 1) {
        *ret_team = NULL;
        return true;
    }
    if (roster->addresses.len != spec->hosts.len || !roster->secret) {
        return error_set(err, ERROR_CORRUPT, "the list of the attempt's hosts cannot be read");
    }
    const struct crew_options joining = {
        .hosts = spec->hosts.items,
        .self = attempt->host_index,
        .leader = roster->addresses.items[0],
        .port = ports_get(roster->base_port, PORT_TEAM, 0),
        .secret = roster->secret,
        .start_timeout_ms = spec->start_timeout_ms,
        .host_timeout_ms = spec->host_timeout_ms,
        .on_alarm = options->on_alarm,
        .arg = options->arg,
    };
    struct crew *crew;
    if (!crew_start(loop, &joining, &crew, err)) {
        return false;
    }
    struct team *team = xmalloc(sizeof(*team));
    *team = (struct team){*options, crew, rollcall_new(crew, "start"), rollcall_new(crew, "end")};
    *ret_team = team;
    return true;
}

void team_leave(struct team *team)
{
    if (team) {
        rollcall_free(team->start);
        rollcall_free(team->end);
        crew_free(team->crew);
        free(team);
    }
}

struct crew *team_crew(const struct team *team)
{
    return team ? team->crew : NULL;
}

void team_raise(struct team *team, enum crew_cause cause, int64_t span_ms)
{
    if (team) {
        crew_raise(team->crew, cause, span_ms);
    }
}

static bool may_start(void *arg)
{
    const struct team *team = arg;
    if (team->options.is_ending(team->options.arg)) {
        return true;
    }
    return crew_self(team->crew) > 0 ? rollcall_result(team->start) != NULL
                                     : !rollcall_lacks(team->start, CREW_AWAITED) &&
                                           !rollcall_lacks(team->start, CREW_PRESENT);
}

void team_await_start(struct team *team)
{
    if (!team) {
        return;
    }
    rollcall_answer(team->start, json_true());
    crew_wait(team->crew, may_start, team);
    if (crew_self(team->crew) == 0 && !team->options.is_ending(team->options.arg)) {
        rollcall_close(team->start, json_true());
    }
}

static bool all_have_ended(void *team)
{
    return !rollcall_lacks(((const struct team *)team)->end, CREW_PRESENT);
}

void team_await_end(struct team *team, bool share_stored, struct strv *sharers)
{
    if (!team) {
        return;
    }
    rollcall_answer(team->end, json_boolean(share_stored));
    if (crew_self(team->crew) > 0) {
        return;
    }
    crew_wait(team->crew, all_have_ended, team);
    for (size_t i = 1; i < crew_size(team->crew); i++) {
        if (json_is_true(json_array_get(rollcall_answers(team->end), i))) {
            strv_add(sharers, crew_name(team->crew, i));
        }
    }
}
