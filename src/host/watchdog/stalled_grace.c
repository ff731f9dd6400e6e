#include "host/watchdog/stalled_grace.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/units.h"
#include "host/watchdog/activity_probe.h"

#define IDLE_MS (15 * SECOND_MS)

struct stalled_grace {
    struct supervisor *supervisor;
    stalled_grace_scan *scan;
    void *arg;
    struct activity_probe *probe;
    struct loop_source *timer;
    int64_t alive_ms; /* when the script last printed, wrote or worked */
};

static void look(void *arg)
{
    struct stalled_grace *grace = arg;
    struct activity_probe_request request = {
        .spacing_ms = SECOND_MS, .decisive = clock_now_ms() - grace->alive_ms >= IDLE_MS};
    if (grace->scan(&request.tree, &request.contained, grace->arg)) {
        activity_probe_look(grace->probe, &request);
    } else {
        proctree_done(&request.tree);
    }
}

static void on_reading(const struct activity_probe_reading *reading, void *arg)
{
    struct stalled_grace *grace = arg;
    int64_t seen_ms = reading->folders_hang ? reading->authors.known_ms : reading->wrote_ms;
    grace->alive_ms = MAX(grace->alive_ms, MAX(seen_ms, reading->authors.active_ms));
    if (reading->authors.known_ms - grace->alive_ms < IDLE_MS) {
        loop_timer_set(grace->timer, SECOND_MS);
        return;
    }
    log_warning("the stalled script has done nothing for %s since SIGTERM; killing it",
                units_time(IDLE_MS).text);
    supervisor_kill(grace->supervisor);
}

struct stalled_grace *stalled_grace_start(struct loop *loop, struct supervisor *supervisor,
                                          const struct strv *folders, stalled_grace_scan *scan,
                                          void *arg)
{
    struct stalled_grace *grace = xmalloc(sizeof(*grace));
    *grace = (struct stalled_grace){supervisor, scan, arg, .alive_ms = clock_now_ms()};
    grace->probe = activity_probe_new(loop, folders, on_reading, grace);
    grace->timer = loop_timer(loop, look, grace);
    loop_timer_set(grace->timer, SECOND_MS);
    return grace;
}

void stalled_grace_note_output(struct stalled_grace *grace)
{
    if (grace) {
        grace->alive_ms = clock_now_ms();
    }
}

void stalled_grace_free(struct stalled_grace *grace)
{
    if (grace) {
        loop_source_free(grace->timer);
        activity_probe_free(grace->probe);
        free(grace);
    }
}
