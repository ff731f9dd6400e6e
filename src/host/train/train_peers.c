/* Alone on several hosts, the `train`s form a peer group, so that one failure ends all and every
 * host gives the same reason. Unlike an agent, a `train` starts its script without waiting for the
 * others, as the toolkit does. */
#include "base/log.h"
#include "base/str.h"
#include "host/peer/barrier.h"
#include "host/train/train_internal.h"
#include "host/watchdog/stall_leader.h"
#include "launch/rank_group.h"
#include "observe/failure/root_cause_hosts.h"
#include "spec/ports.h"

/* For a script that is over before its host could join: the leader must not go on to miss it. */
#define LAST_CALL_MS (3 * SECOND_MS)

struct train_peers {
    struct train *train;
    struct barrier *end;
    struct stall_leader *leader;
    struct loop_source *timer;
    bool expects;  /* every host to join, for as long as the script runs */
    bool insists;  /* on that, however soon the script ends */
    bool alarmed;  /* another host has failed or is lost */
    bool finished; /* this host's script has ended */
    bool last_call_over;
    json_t *loss; /* the diagnosis of the first host that was lost */
};

static void on_timer(void *arg)
{
    struct train_peers *self = arg;
    if (self->finished) {
        self->last_call_over = true;
        runner_wake(self->train->runner);
    } else {
        self->train->for_peer = true;
        runner_stop_for_peer(self->train->runner, RANK_GROUP_GRACE_MS);
    }
}

static void on_alarm(const struct peer_alarm *alarm, void *arg)
{
    struct train_peers *self = arg;
    struct runner *runner = self->train->runner;
    if (alarm->cause == PEER_LOST && !self->loss) {
        self->loss =
            root_cause_hosts_of_host(alarm->host, alarm->text, clock_wall_ms() - alarm->span_ms);
    }
    if (self->alarmed || runner_is_stopped(runner)) {
        return;
    }
    if (alarm->cause != PEER_LOST && alarm->cause != PEER_FAILED) {
        runner_stop(runner, NEVER_MS);
        return;
    }
    self->alarmed = true;
    if (!self->finished) {
        loop_timer_set(self->timer, alarm->cause == PEER_FAILED ? alarm->span_ms : 0);
    }
}

/* At once, since a save may need all hosts. */
static void pass_stop_on(void *arg)
{
    const struct train *train = arg;
    if (!train->for_peer) {
        peer_group_raise(train->peers, PEER_STOPPED, 0);
    }
}

void train_join_peers(struct train *train)
{
    const struct config *config = &train->config;
    if (!train->alone || config->hosts->items.len == 1) {
        return;
    }
    /* Where the hosts have a network to themselves, this only keeps two jobs apart. */
    SCOPED(freep) char *open_secret = xasprintf("job %s", config->job_name ?: "");
    SCOPED(strv_done) struct strv hosts = {0};
    size_t index = 0;
    VEC_EACH(host, &config->hosts->items) {
        index = str_eq((*host)->text, config->current_host) ? hosts.len : index;
        strv_add(&hosts, (*host)->text);
    }
    struct train_peers *self = xmalloc(sizeof(*self));
    *self = (struct train_peers){
        .train = train,
        .expects = train->secret || config->launcher || !str_empty(getenv("SPOTTER_START_TIMEOUT")),
        .insists = train->secret,
    };
    const struct peer_group_options options = {
        .hosts = hosts.items,
        .self = index,
        .leader = config->hosts->items.items[0]->text,
        .listens_on_all = true,
        .port = ports_get(train->base_port, PORT_PEERS, 0),
        .secret = train->secret ?: open_secret,
        .start_timeout_ms = self->expects ? train->start_timeout_ms : NEVER_MS,
        .host_timeout_ms = train->host_timeout_ms,
        .on_alarm = on_alarm,
        .arg = self,
    };
    struct loop *loop = runner_loop(train->runner);
    struct error err;
    if (!peer_group_start(loop, &options, &train->peers, &err)) {
        log_warning("%s; this host will not hear of their failures", err.text);
        free(self);
        return;
    }
    self->end = barrier_new(train->peers, "end");
    self->leader = stall_leader_new(loop, train->peers, NULL, NULL);
    self->timer = loop_timer(loop, on_timer, self);
    train->membership = self;
    runner_on_stop(train->runner, pass_stop_on, train);
}

static bool was_asked_to_stop(const struct train *train)
{
    return runner_is_stopped(train->runner) && !train->for_peer;
}

void train_alert_peers(struct train *train)
{
    struct train_peers *self = train->membership;
    if (!self) {
        return;
    }
    self->finished = true;
    loop_timer_set(self->timer, NEVER_MS);
    if (train->end.report.status.code != 0 && !train->for_peer && !was_asked_to_stop(train)) {
        peer_group_raise(train->peers, PEER_FAILED, peer_group_failure_span_ms(train->diagnosis));
    }
}

static bool has_failed(const struct train_peers *self)
{
    return self->alarmed || self->train->end.report.status.code != 0;
}

static bool is_settled(void *arg)
{
    const struct train_peers *self = arg;
    const struct train *train = self->train;
    bool awaits = !self->last_call_over;
    if (was_asked_to_stop(train)) {
        return true; /* SIGKILL is near */
    }
    if (peer_group_self(train->peers) == 0) {
        return !barrier_lacks(self->end, PEER_PRESENT) &&
               !(awaits && barrier_lacks(self->end, PEER_AWAITED));
    }
    enum peer_presence leader = peer_group_presence(train->peers, 0);
    return leader == PEER_AWAITED
               ? !awaits
               : leader == PEER_GONE || !has_failed(self) || barrier_result(self->end);
}

static json_t *own_answer(const struct train *train)
{
    const struct script_report *report = &train->end.report;
    json_t *diagnosis = json_incref(train->diagnosis);
    if (!diagnosis && report->failure && !train->for_peer) {
        SCOPED(freep)
        char *text = xasprintf("%s (%s)", report->failure, train->config.current_host);
        diagnosis = root_cause_hosts_of_host(train->config.current_host, text, clock_wall_ms());
    } else if (!diagnosis && report->status.code == 0 && !runner_is_stopped(train->runner)) {
        diagnosis = json_text(train->config.current_host);
    }
    return json_pack("{so? si}", "Diagnosis", diagnosis, "ExitCode", report->status.code);
}

static json_t *decide(const struct train_peers *self, const json_t *answers)
{
    SCOPED_JSON json_t *diagnoses = json_array();
    for (size_t i = 0; i < json_array_size(answers); i++) {
        json_array_append(diagnoses,
                          json_object_get(json_array_get(answers, i), "Diagnosis") ?: json_null());
    }
    json_array_append(diagnoses, self->loss ?: json_null());
    size_t index = 0;
    SCOPED_JSON json_t *cause = root_cause_hosts_pick(diagnoses, &index);
    return json_pack("{ss* sO*}", "Reason", json_get_str(cause, "Reason"), "ExitCode",
                     json_object_get(json_array_get(answers, index), "ExitCode"));
}

static void adopt(struct train *train, const json_t *verdict)
{
    const char *reason = json_get_str(verdict, "Reason");
    if (reason) {
        str_assign(&train->end.report.failure, reason);
        train->end.report.status.code =
            (uint8_t)json_get_int(verdict, "ExitCode", 0) ?: EXIT_FAILURE;
    }
}

void train_hear_peers(struct train *train)
{
    struct train_peers *self = train->membership;
    if (!self) {
        return;
    }
    SCOPED_JSON json_t *own = json_pack("[o]", own_answer(train));
    barrier_answer(self->end, json_incref(json_array_get(own, 0)));
    self->last_call_over = !self->expects;
    if (!self->last_call_over && (!self->insists || has_failed(self))) {
        loop_timer_set(self->timer, LAST_CALL_MS);
    }
    runner_set_waiting(train->runner, true);
    peer_group_wait(train->peers, is_settled, self);
    runner_set_waiting(train->runner, false);
    loop_timer_set(self->timer, NEVER_MS);
    if (!has_failed(self) || was_asked_to_stop(train)) {
        return;
    }
    bool leads = peer_group_self(train->peers) == 0;
    SCOPED_JSON json_t *verdict = json_deep_copy(barrier_result(self->end))
                                      ?: decide(self, leads ? barrier_answers(self->end) : own);
    adopt(train, verdict);
    if (leads) {
        barrier_close(self->end, TAKE(verdict));
    }
}

void train_leave_peers(struct train *train)
{
    struct train_peers *self = TAKE(train->membership);
    if (self) {
        runner_on_stop(train->runner, NULL, NULL);
        loop_source_free(self->timer);
        barrier_free(self->end);
        stall_leader_free(self->leader);
        peer_group_free(TAKE(train->peers));
        json_decref(self->loss);
        free(self);
    }
}
