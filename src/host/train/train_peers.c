/* Alone on several hosts, the `train`s form a crew, so that one failure ends all and every host
 * gives the same reason. Unlike an agent, a `train` starts its script without waiting for the
 * others, as the toolkit does. */
#include "base/log.h"
#include "base/str.h"
#include "host/peer/barrier.h"
#include "host/train/train_internal.h"
#include "host/watchdog/stall_leader.h"
#include "launch/cohort.h"
#include "observe/failure/root_cause_hosts.h"
#include "spec/ports.h"

/* For a script that is over before its host could join: the leader must not go on to miss it. */
#define LAST_CALL_MS (3 * SECOND_MS)

struct train_crew {
    struct train *train;
    struct rollcall *end;
    struct council *council;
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
    struct train_crew *self = arg;
    if (self->finished) {
        self->last_call_over = true;
        runner_wake(self->train->runner);
    } else {
        self->train->for_peer = true;
        runner_stop(self->train->runner, COHORT_GRACE_MS);
    }
}

static void on_alarm(const struct crew_alarm *alarm, void *arg)
{
    struct train_crew *self = arg;
    struct runner *runner = self->train->runner;
    if (alarm->cause == CREW_LOST && !self->loss) {
        self->loss = culprit_of_host(alarm->host, alarm->text, clock_wall_ms() - alarm->span_ms);
    }
    if (self->alarmed || runner_is_stopped(runner)) {
        return;
    }
    if (alarm->cause != CREW_LOST && alarm->cause != CREW_FAILED) {
        runner_stop(runner, NEVER_MS);
        return;
    }
    self->alarmed = true;
    if (!self->finished) {
        loop_timer_set(self->timer, alarm->cause == CREW_FAILED ? alarm->span_ms : 0);
    }
}

/* At once, since a save may need all hosts. */
static void pass_stop_on(void *arg)
{
    const struct train *train = arg;
    if (!train->for_peer) {
        crew_raise(train->crew, CREW_STOPPED, 0);
    }
}

void train_join_crew(struct train *train)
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
    struct train_crew *self = xmalloc(sizeof(*self));
    *self = (struct train_crew){
        .train = train,
        .expects = train->secret || config->launcher || !str_empty(getenv("SPOTTER_START_TIMEOUT")),
        .insists = train->secret,
    };
    const struct crew_options options = {
        .hosts = hosts.items,
        .self = index,
        .leader = config->hosts->items.items[0]->text,
        .listens_on_all = true,
        .port = ports_get(train->base_port, PORT_CREW, 0),
        .secret = train->secret ?: open_secret,
        .start_timeout_ms = self->expects ? train->start_timeout_ms : NEVER_MS,
        .host_timeout_ms = train->host_timeout_ms,
        .on_alarm = on_alarm,
        .arg = self,
    };
    struct loop *loop = runner_loop(train->runner);
    struct error err;
    if (!crew_start(loop, &options, &train->crew, &err)) {
        log_warning("%s; this host will not hear of their failures", err.text);
        free(self);
        return;
    }
    self->end = rollcall_new(train->crew, "end");
    self->council = council_new(loop, train->crew, NULL, NULL);
    self->timer = loop_timer(loop, on_timer, self);
    train->membership = self;
    runner_on_stop(train->runner, pass_stop_on, train);
}

static bool was_asked_to_stop(const struct train *train)
{
    return runner_is_stopped(train->runner) && !train->for_peer;
}

void train_alert_crew(struct train *train)
{
    struct train_crew *self = train->membership;
    if (!self) {
        return;
    }
    self->finished = true;
    loop_timer_set(self->timer, NEVER_MS);
    if (train->report.status.code != 0 && !train->for_peer && !was_asked_to_stop(train)) {
        crew_raise(train->crew, CREW_FAILED, crew_failure_span_ms(train->diagnosis));
    }
}

static bool has_failed(const struct train_crew *self)
{
    return self->alarmed || self->train->report.status.code != 0;
}

static bool is_settled(void *arg)
{
    const struct train_crew *self = arg;
    const struct train *train = self->train;
    bool awaits = !self->last_call_over;
    if (was_asked_to_stop(train)) {
        return true; /* SIGKILL is near */
    }
    if (crew_self(train->crew) == 0) {
        return !rollcall_lacks(self->end, CREW_PRESENT) &&
               !(awaits && rollcall_lacks(self->end, CREW_AWAITED));
    }
    enum crew_presence leader = crew_presence(train->crew, 0);
    return leader == CREW_AWAITED
               ? !awaits
               : leader == CREW_GONE || !has_failed(self) || rollcall_result(self->end);
}

static json_t *own_answer(const struct train *train)
{
    const struct handoff_report *report = &train->report;
    json_t *diagnosis = json_incref(train->diagnosis);
    if (!diagnosis && report->failure && !train->for_peer) {
        SCOPED(freep)
        char *text = xasprintf("%s (%s)", report->failure, train->config.current_host);
        diagnosis = culprit_of_host(train->config.current_host, text, clock_wall_ms());
    } else if (!diagnosis && report->status.code == 0 && !runner_is_stopped(train->runner)) {
        diagnosis = json_text(train->config.current_host);
    }
    return json_pack("{so? si}", "Diagnosis", diagnosis, "ExitCode", report->status.code);
}

static json_t *decide(const struct train_crew *self, const json_t *answers)
{
    SCOPED_JSON json_t *diagnoses = json_array();
    for (size_t i = 0; i < json_array_size(answers); i++) {
        json_array_append(diagnoses,
                          json_object_get(json_array_get(answers, i), "Diagnosis") ?: json_null());
    }
    json_array_append(diagnoses, self->loss ?: json_null());
    size_t index = 0;
    SCOPED_JSON json_t *cause = culprit_pick(diagnoses, &index);
    return json_pack("{ss* sO*}", "Reason", json_get_str(cause, "Reason"), "ExitCode",
                     json_object_get(json_array_get(answers, index), "ExitCode"));
}

static void adopt(struct train *train, const json_t *verdict)
{
    const char *reason = json_get_str(verdict, "Reason");
    if (reason) {
        str_assign(&train->report.failure, reason);
        train->report.status.code = (uint8_t)json_get_int(verdict, "ExitCode", 0) ?: EXIT_FAILURE;
    }
}

void train_hear_crew(struct train *train)
{
    struct train_crew *self = train->membership;
    if (!self) {
        return;
    }
    SCOPED_JSON json_t *own = json_pack("[o]", own_answer(train));
    rollcall_answer(self->end, json_incref(json_array_get(own, 0)));
    self->last_call_over = !self->expects;
    if (!self->last_call_over && (!self->insists || has_failed(self))) {
        loop_timer_set(self->timer, LAST_CALL_MS);
    }
    runner_set_waiting(train->runner, true);
    crew_wait(train->crew, is_settled, self);
    runner_set_waiting(train->runner, false);
    loop_timer_set(self->timer, NEVER_MS);
    if (!has_failed(self) || was_asked_to_stop(train)) {
        return;
    }
    bool leads = crew_self(train->crew) == 0;
    SCOPED_JSON json_t *verdict = json_deep_copy(rollcall_result(self->end))
                                      ?: decide(self, leads ? rollcall_answers(self->end) : own);
    adopt(train, verdict);
    if (leads) {
        rollcall_close(self->end, TAKE(verdict));
    }
}

void train_leave_crew(struct train *train)
{
    struct train_crew *self = TAKE(train->membership);
    if (self) {
        runner_on_stop(train->runner, NULL, NULL);
        loop_source_free(self->timer);
        rollcall_free(self->end);
        council_free(self->council);
        crew_free(TAKE(train->crew));
        json_decref(self->loss);
        free(self);
    }
}
