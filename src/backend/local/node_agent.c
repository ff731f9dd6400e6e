#include "backend/local/node_agent.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/layout.h"

void node_agent_done(struct node_agent *agent)
{
    backend_local.free(TAKE(agent->run));
    free(TAKE(agent->how));
}

static char *file_of(const struct node_agent *agent, const char *name)
{
    return layout_attempt_file(agent->job_dir, agent->attempt,
                               agent->spec->hosts.items[agent->host], name);
}

bool node_agent_place(const struct node_agent *agent, struct error *err)
{
    SCOPED(freep) char *path = file_of(agent, LAYOUT_PLACE);
    SCOPED_JSON json_t *place =
        json_pack("{so so}", "Node", json_text(agent->node), "Dir", json_text(agent->scratch));
    return json_write(path, place, 0600, err);
}

static void on_gone(size_t host, const char *how, void *arg)
{
    (void)host;
    struct node_agent *agent = arg;
    agent->how = agent->how
                     ?: xasprintf("%s, %s %s", how, agent->spec->is_in_place ? "in pod" : "on node",
                                  agent->node);
}

static void on_end(enum backend_end end, const char *why, void *arg)
{
    (void)end, (void)why;
    struct node_agent *agent = arg;
    backend_local.free(TAKE(agent->run));
    loop_quit(agent->loop);
}

static bool run_in_mode(struct node_agent *agent, enum agent_mode mode, struct error *err)
{
    SCOPED(freep) bool *hosts = xcalloc(agent->spec->hosts.len, sizeof(*hosts));
    hosts[agent->host] = true;
    const struct backend_options options = {agent->spec,        agent->job_dir,   agent->attempt,
                                            .on_gone = on_gone, .on_end = on_end, .arg = agent};
    const struct backend_part part = {hosts, mode, agent->scratch};
    if (!backend_local_start_part(agent->loop, &options, &part, &agent->run, err)) {
        return false;
    }
    while (agent->run) {
        loop_run(agent->loop);
    }
    return true;
}

bool node_agent_run(struct node_agent *agent, struct error *err)
{
    return run_in_mode(agent, AGENT_RUN, err);
}

void node_agent_send(const struct node_agent *agent, enum command command)
{
    if (agent->run) {
        backend_local.send(agent->run, command);
    }
}

void node_agent_destroy(const struct node_agent *agent)
{
    if (agent->run) {
        backend_local.destroy(agent->run, agent->host);
    }
}

static void note_outcome(const json_t *event, void *outcome)
{
    if (str_eq(json_get_str(event, "Type"), EVENT_ENDED)) {
        outcome_done(outcome);
        outcome_from_json(event, outcome);
    }
}

void node_agent_outcome(const struct node_agent *agent, struct outcome *outcome)
{
    SCOPED(freep) char *path = file_of(agent, LAYOUT_EVENTS);
    struct error unreadable;
    outcome_done(outcome);
    outcome->kind = OUTCOME_LOST;
    events_follow(path, &(int64_t){0}, note_outcome, outcome, &unreadable);
}

bool node_agent_tell(const struct node_agent *agent, const struct outcome *outcome,
                     struct error *err)
{
    SCOPED(freep) char *path = file_of(agent, LAYOUT_EVENTS);
    SCOPED(events_done) struct events events = {.fd = -1};
    return events_open(path, &events, err) && events_read(&events, NULL, NULL, err) &&
           events_append(&events, EVENT_ENDED, outcome_to_json(outcome), err);
}

bool node_agent_has_unstored(const struct node_agent *agent)
{
    SCOPED(freep) char *mark = path_join(agent->scratch, LAYOUT_UNSTORED);
    return fs_exists(mark);
}

bool node_agent_salvage(struct node_agent *agent, struct outcome *outcome, struct error *err)
{
    if (outcome->kind != OUTCOME_LOST || !node_agent_has_unstored(agent)) {
        return true;
    }
    run_in_mode(agent, AGENT_SALVAGE, err);
    node_agent_outcome(agent, outcome);
    if (outcome->store_failure || !node_agent_has_unstored(agent)) {
        return true;
    }
    outcome->store_failure =
        agent->spec->is_in_place
            ? xstrdup("what the script left is not stored, and goes with the pod")
            : xasprintf("what the script left is not stored, and is in %s", agent->scratch);
    return node_agent_tell(agent, outcome, err);
}
