#include "host/watchdog/stall_follower.h"

#include "base/str.h"
#include "observe/stall/stall_merge.h"

enum { CLOCK_SAMPLES = 4 };

#define DELIVERY_MAX_MS (5 * SECOND_MS)
#define BEST_DELIVERY_MAX_MS 500 /* of that many samples */
#define SURVEY_FRESH_MS MINUTE_MS

struct delegate {
    struct crew *crew;
    struct stall_policy policy;
    struct strv code_dirs;
    const struct delegate_calls *calls;
    void *arg;

    enum council_state state;
    int64_t progress_ms;
    int64_t active_ms;
    int64_t told_progress_ms;
    int64_t told_active_ms;
    int64_t told_ms;
    bool urgent; /* a stall has been declared, so the next sign ends it */

    int64_t look_round; /* these two are 0 while no answer is owed */
    int64_t survey_round;
    char *whereabouts;
    int64_t surveyed_ms;

    int64_t leads_ms[CLOCK_SAMPLES]; /* the leader's clock less ours, and less the delivery */
    size_t lead_count;
};

static void on_news(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct delegate *delegate = arg;
    int64_t now_ms = clock_now_ms();
    delegate->leads_ms[delegate->lead_count++ % CLOCK_SAMPLES] =
        MAX(json_get_int(body, "WallMs", 0), 0) - clock_wall_ms();
    delegate->calls->on_news(now_ms - MAX(json_get_int(body, "ProgressAge", now_ms), 0),
                             delegate->arg);
}

static void on_look(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct delegate *delegate = arg;
    delegate->look_round = json_get_int(body, "Round", 0);
    delegate->calls->on_look(delegate->arg);
}

static void on_survey(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct delegate *delegate = arg;
    delegate->survey_round = json_get_int(body, "Round", 0);
    delegate->calls->on_survey(delegate->arg);
}

static void on_verdict(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct delegate *delegate = arg;
    delegate->urgent = true;
    if (json_get_str(body, "Summary")) {
        delegate->calls->on_verdict(body, delegate->arg);
    }
}

static void subscribe(struct delegate *delegate, bool on)
{
    crew_subscribe(delegate->crew, COUNCIL_NEWS, on ? on_news : NULL, delegate);
    crew_subscribe(delegate->crew, COUNCIL_LOOK, on ? on_look : NULL, delegate);
    crew_subscribe(delegate->crew, COUNCIL_SURVEY, on ? on_survey : NULL, delegate);
    crew_subscribe(delegate->crew, COUNCIL_VERDICT, on ? on_verdict : NULL, delegate);
}

struct delegate *delegate_new(const struct watch_options *options,
                              const struct delegate_calls *calls, void *arg)
{
    if (!options->crew) {
        return NULL;
    }
    struct delegate *delegate = xmalloc(sizeof(*delegate));
    *delegate = (struct delegate){options->crew, options->policy, .calls = calls, .arg = arg};
    strv_extend(&delegate->code_dirs, options->code_dirs);
    subscribe(delegate, true);
    return delegate;
}

static void enter(struct delegate *delegate, enum council_state state, bool completed)
{
    if (delegate && state > delegate->state) {
        delegate->state = state;
        crew_tell_leader(delegate->crew, COUNCIL_STATE,
                         json_pack("{si sI sI sb sb}", "State", (int)state, "AfterMs",
                                   (json_int_t)delegate->policy.after_ms, "WarnMs",
                                   (json_int_t)delegate->policy.warn_ms, "Ends",
                                   delegate->policy.action != ON_STALL_WARN, "Completed",
                                   completed));
    }
}

void delegate_enter(struct delegate *delegate, enum council_state state)
{
    enter(delegate, state, false);
}

void delegate_free(struct delegate *delegate)
{
    if (delegate) {
        delegate_enter(delegate, COUNCIL_ENDED);
        subscribe(delegate, false);
        free(delegate->whereabouts);
        strv_done(&delegate->code_dirs);
        free(delegate);
    }
}

bool delegate_is_heard(const struct delegate *delegate)
{
    return delegate && crew_presence(delegate->crew, 0) == CREW_PRESENT;
}

void delegate_note(struct delegate *delegate, int64_t progress_ms, int64_t active_ms)
{
    if (delegate) {
        delegate->progress_ms = MAX(delegate->progress_ms, progress_ms);
        delegate->active_ms = MAX(delegate->active_ms, active_ms);
    }
}

/* Each is sent once, since the time of delivery would make it look new. */
static void send_signs(struct delegate *delegate)
{
    SCOPED_JSON json_t *signs = json_object();
    int64_t now_ms = clock_now_ms();
    if (TAKE_AND_SET(delegate->told_progress_ms, delegate->progress_ms) != delegate->progress_ms) {
        json_set_int(signs, "ProgressAge", now_ms - delegate->progress_ms);
        delegate->urgent = false;
    }
    if (TAKE_AND_SET(delegate->told_active_ms, delegate->active_ms) != delegate->active_ms) {
        json_set_int(signs, "ActiveAge", now_ms - delegate->active_ms);
    }
    if (json_object_size(signs) > 0) {
        delegate->told_ms = now_ms;
        crew_tell_leader(delegate->crew, COUNCIL_SIGNS, TAKE(signs));
    }
}

void delegate_tick(struct delegate *delegate, const struct stall *stall)
{
    if (delegate_is_heard(delegate) &&
        (delegate->urgent || clock_now_ms() - delegate->told_ms >= stall_news_ms(stall))) {
        send_signs(delegate);
    }
}

void delegate_looked(struct delegate *delegate, bool spinning, const struct strv *notes)
{
    if (delegate && delegate->look_round) {
        send_signs(delegate);
        crew_tell_leader(delegate->crew, COUNCIL_LOOKED,
                         json_pack("{sI sb so}", "Round",
                                   (json_int_t)TAKE_AND_SET(delegate->look_round, 0), "Spinning",
                                   spinning, "Notes",
                                   json_from_strings(notes ? notes->items : NULL)));
    }
}

void delegate_surveyed(struct delegate *delegate, const json_t *processes, bool empty, int finisher,
                       const char *note)
{
    if (!delegate || !delegate->survey_round) {
        return;
    }
    struct crew *crew = delegate->crew;
    json_t *share = stall_merge_share(processes, delegate->code_dirs.items,
                                      crew_name(crew, crew_self(crew)), crew_size(crew));
    if (note) {
        stall_report_note(share, note);
    }
    free(delegate->whereabouts);
    delegate->whereabouts = stall_report_locate(share, false);
    delegate->surveyed_ms = clock_now_ms();
    send_signs(delegate);
    crew_tell_leader(crew, COUNCIL_SURVEYED,
                     json_pack("{sI si sb so}", "Round",
                               (json_int_t)TAKE_AND_SET(delegate->survey_round, 0), "Finisher",
                               finisher, "Empty", empty, "Report", share));
}

/* Delivery makes the leader's clock look behind, so a small lag proves nothing. */
static int64_t leaders_lead_ms(const struct delegate *delegate)
{
    int64_t lead_ms = delegate->leads_ms[0];
    for (size_t i = 1; i < MIN(delegate->lead_count, CLOCK_SAMPLES); i++) {
        lead_ms = MAX(lead_ms, delegate->leads_ms[i]);
    }
    int64_t doubt_ms =
        delegate->lead_count < CLOCK_SAMPLES ? DELIVERY_MAX_MS : BEST_DELIVERY_MAX_MS;
    return crew_self(delegate->crew) > 0 && (lead_ms > 0 || lead_ms < -doubt_ms) ? lead_ms : 0;
}

void delegate_conclude(struct delegate *delegate, bool completed, json_t *diagnosis)
{
    enter(delegate, COUNCIL_ENDED, completed);
    if (!delegate || !diagnosis) {
        return;
    }
    const char *kind = json_get_str(diagnosis, "Kind");
    if (!str_eq(kind, "stall")) {
        json_set_int(diagnosis, "TimeMs",
                     json_get_int(diagnosis, "TimeMs", 0) + leaders_lead_ms(delegate));
    }
    if (str_eq(kind, "effect")) {
        crew_tell_leader(delegate->crew, COUNCIL_PUZZLED, json_object());
    } else if (clock_now_ms() - delegate->surveyed_ms < SURVEY_FRESH_MS) {
        json_set_str(json_ensure_object(diagnosis, "Clue"), "Whereabouts", delegate->whereabouts);
    }
}
