#include "host/metrics/metric_poller.h"

#include "base/clock.h"
#include "sys/abandonable_task.h"

struct round {
    const struct metric_poller_kind *kind;
    void *state;
    bool ending;
    struct points points;
    int64_t rest_ms;
};

struct metric_poller {
    struct round *round; /* the task's */
    struct abandonable_task *task;
    struct loop_source *timer;
    int64_t due_ms;
    bool ending;
    bool ended;
    metric_poller_receiver *receive;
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

static void set_timer(struct metric_poller *poller)
{
    if (poller->due_ms != NEVER_MS && !abandonable_task_is_running(poller->task)) {
        int64_t left_ms = poller->due_ms - clock_now_ms();
        loop_timer_set(poller->timer, MAX(left_ms, 0));
    }
}

void metric_poller_wake(struct metric_poller *poller, int64_t delay_ms)
{
    int64_t due_ms = delay_ms == NEVER_MS ? NEVER_MS : clock_now_ms() + delay_ms;
    if (due_ms < poller->due_ms) {
        poller->due_ms = due_ms;
        set_timer(poller);
    }
}

static void on_due(void *arg)
{
    struct metric_poller *poller = arg;
    struct round *round = poller->round;
    poller->due_ms = NEVER_MS;
    if (round->kind->prepare && !round->kind->prepare(round->state, poller->arg)) {
        metric_poller_wake(poller, SECOND_MS);
        return;
    }
    round->ending = poller->ending;
    abandonable_task_start(poller->task);
}

static void on_back(void *arg)
{
    struct metric_poller *poller = arg;
    struct round *round = poller->round;
    poller->ended = round->ending && round->rest_ms == NEVER_MS;
    metric_poller_wake(poller, round->rest_ms);
    set_timer(poller);
    poller->receive(&round->points, poller->arg);
    points_done(&round->points);
}

struct metric_poller *metric_poller_new(struct loop *loop, const struct metric_poller_kind *kind,
                                        void *state, metric_poller_receiver *receive, void *arg)
{
    static const struct abandonable_task_kind rounds = {run_round, on_back, free_round};
    struct round *round = xmalloc(sizeof(*round));
    *round = (struct round){.kind = kind, .state = state};
    struct metric_poller *poller = xmalloc(sizeof(*poller));
    *poller = (struct metric_poller){
        .round = round,
        .task = abandonable_task_new(loop, &rounds, round, poller),
        .timer = loop_timer(loop, on_due, poller),
        .due_ms = NEVER_MS,
        .receive = receive,
        .arg = arg,
    };
    return poller;
}

void metric_poller_free(struct metric_poller *poller)
{
    if (poller) {
        loop_source_free(poller->timer);
        abandonable_task_free(poller->task);
        free(poller);
    }
}

void metric_poller_end(struct metric_poller *poller)
{
    if (poller) {
        poller->ending = true;
        metric_poller_wake(poller, 0);
    }
}

bool metric_poller_has_ended(const struct metric_poller *poller)
{
    return !poller || poller->ended;
}
