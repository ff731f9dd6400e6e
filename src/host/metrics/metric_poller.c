#include "host/metrics/metric_poller.h"

#include "base/clock.h"
#include "sys/abandonable_task.h"

struct round {
    const struct collector_kind *kind;
    void *state;
    bool ending;
    struct points points;
    int64_t rest_ms;
};

struct collector {
    struct round *round; /* the errand's */
    struct errand *errand;
    struct loop_source *timer;
    int64_t due_ms;
    bool ending;
    bool ended;
    collector_receiver *receive;
    void *arg;
};

static void run_round(void *data)
{
    struct round *round = data;
    round->rest_ms = round->kind->collect(round->state, round->ending, &round->points);
}

static void free_round(void *data)
{
    struct round *round = data;
    round->kind->discard(round->state);
    points_done(&round->points);
    free(round);
}

static void set_timer(struct collector *collector)
{
    if (collector->due_ms != NEVER_MS && !errand_is_out(collector->errand)) {
        int64_t left_ms = collector->due_ms - clock_now_ms();
        loop_timer_set(collector->timer, MAX(left_ms, 0));
    }
}

void collector_wake(struct collector *collector, int64_t delay_ms)
{
    int64_t due_ms = delay_ms == NEVER_MS ? NEVER_MS : clock_now_ms() + delay_ms;
    if (due_ms < collector->due_ms) {
        collector->due_ms = due_ms;
        set_timer(collector);
    }
}

static void on_due(void *arg)
{
    struct collector *collector = arg;
    struct round *round = collector->round;
    collector->due_ms = NEVER_MS;
    if (round->kind->prepare && !round->kind->prepare(round->state, collector->arg)) {
        collector_wake(collector, SECOND_MS);
        return;
    }
    round->ending = collector->ending;
    errand_send(collector->errand);
}

static void on_back(void *arg)
{
    struct collector *collector = arg;
    struct round *round = collector->round;
    collector->ended = round->ending && round->rest_ms == NEVER_MS;
    collector_wake(collector, round->rest_ms);
    set_timer(collector);
    collector->receive(&round->points, collector->arg);
    points_done(&round->points);
}

struct collector *collector_new(struct loop *loop, const struct collector_kind *kind, void *state,
                                collector_receiver *receive, void *arg)
{
    static const struct errand_kind rounds = {run_round, on_back, free_round};
    struct round *round = xmalloc(sizeof(*round));
    *round = (struct round){.kind = kind, .state = state};
    struct collector *collector = xmalloc(sizeof(*collector));
    *collector = (struct collector){
        .round = round,
        .errand = errand_new(loop, &rounds, round, collector),
        .timer = loop_timer(loop, on_due, collector),
        .due_ms = NEVER_MS,
        .receive = receive,
        .arg = arg,
    };
    return collector;
}

void collector_free(struct collector *collector)
{
    if (collector) {
        loop_source_free(collector->timer);
        errand_free(collector->errand);
        free(collector);
    }
}

void collector_end(struct collector *collector)
{
    if (collector) {
        collector->ending = true;
        collector_wake(collector, 0);
    }
}

bool collector_has_ended(const struct collector *collector)
{
    return !collector || collector->ended;
}
