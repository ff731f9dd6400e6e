#include "host/watchdog/stall_follower.h"

#include "base/str.h"
#include "observe/stall/stall_merge.h"

enum { CLOCK_SAMPLES = 4 };

#define DELIVERY_MAX_MS (5 * SECOND_MS)
#define BEST_DELIVERY_MAX_MS 500 /* of that many samples */
#define SURVEY_FRESH_MS MINUTE_MS

struct stall_follower {
    struct peer_group *peers;
    struct stall_policy policy;
    struct strv code_dirs;
    const struct stall_follower_calls *calls;
    void *arg;

    enum stall_leader_state state;
    int64_t progress_ms;
    int64_t active_ms;
    int64_t repeated_ms;
    int64_t pace_ms;
    int64_t jobs_pace_ms;
    int64_t told_repeated_ms;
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
    struct stall_follower *follower = arg;
    int64_t now_ms = clock_now_ms();
    follower->leads_ms[follower->lead_count++ % CLOCK_SAMPLES] =
        MAX(json_get_int(body, "WallMs", 0), 0) - clock_wall_ms();
    follower->jobs_pace_ms = MAX(json_get_int(body, "PaceMs", 0), 0);
    follower->calls->on_news(now_ms - MAX(json_get_int(body, "ProgressAge", now_ms), 0),
                             follower->arg);
}

static void on_look(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct stall_follower *follower = arg;
    follower->look_round = json_get_int(body, "Round", 0);
    follower->calls->on_look(follower->arg);
}

static void on_survey(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct stall_follower *follower = arg;
    follower->survey_round = json_get_int(body, "Round", 0);
    follower->calls->on_survey(follower->arg);
}

static void on_verdict(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct stall_follower *follower = arg;
    follower->urgent = true;
    if (json_get_str(body, "Summary")) {
        follower->calls->on_verdict(body, follower->arg);
    }
}

static void subscribe(struct stall_follower *follower, bool on)
{
    peer_group_subscribe(follower->peers, STALL_LEADER_MESSAGES, on ? on_news : NULL, follower);
    peer_group_subscribe(follower->peers, STALL_LEADER_LOOK, on ? on_look : NULL, follower);
    peer_group_subscribe(follower->peers, STALL_LEADER_SURVEY, on ? on_survey : NULL, follower);
    peer_group_subscribe(follower->peers, STALL_LEADER_VERDICT, on ? on_verdict : NULL, follower);
}

struct stall_follower *stall_follower_new(const struct watchdog_options *options,
                                          const struct stall_follower_calls *calls, void *arg)
{
    if (!options->peers) {
        return NULL;
    }
    struct stall_follower *follower = xmalloc(sizeof(*follower));
    *follower =
        (struct stall_follower){options->peers, options->policy, .calls = calls, .arg = arg};
    strv_extend(&follower->code_dirs, options->code_dirs);
    subscribe(follower, true);
    return follower;
}

static void enter(struct stall_follower *follower, enum stall_leader_state state, bool completed)
{
    if (follower && state > follower->state) {
        follower->state = state;
        peer_group_tell_leader(follower->peers, STALL_LEADER_STATE,
                               json_pack("{si sI sI sb sb}", "State", (int)state, "AfterMs",
                                         (json_int_t)follower->policy.after_ms, "WarnMs",
                                         (json_int_t)follower->policy.warn_ms, "Ends",
                                         follower->policy.action != ON_STALL_WARN, "Completed",
                                         completed));
    }
}

void stall_follower_enter(struct stall_follower *follower, enum stall_leader_state state)
{
    enter(follower, state, false);
}

void stall_follower_free(struct stall_follower *follower)
{
    if (follower) {
        stall_follower_enter(follower, STALL_LEADER_ENDED);
        subscribe(follower, false);
        free(follower->whereabouts);
        strv_done(&follower->code_dirs);
        free(follower);
    }
}

bool stall_follower_is_heard(const struct stall_follower *follower)
{
    return follower && peer_group_presence(follower->peers, 0) == PEER_PRESENT;
}

void stall_follower_note(struct stall_follower *follower, int64_t progress_ms, int64_t active_ms)
{
    if (follower) {
        follower->progress_ms = MAX(follower->progress_ms, progress_ms);
        follower->active_ms = MAX(follower->active_ms, active_ms);
    }
}

/* Each is sent once, since the time of delivery would make it look new. */
static void send_signs(struct stall_follower *follower)
{
    SCOPED_JSON json_t *signs = json_object();
    int64_t now_ms = clock_now_ms();
    if (TAKE_AND_SET(follower->told_progress_ms, follower->progress_ms) != follower->progress_ms) {
        json_set_int(signs, "ProgressAge", now_ms - follower->progress_ms);
        follower->urgent = false;
    }
    if (TAKE_AND_SET(follower->told_active_ms, follower->active_ms) != follower->active_ms) {
        json_set_int(signs, "ActiveAge", now_ms - follower->active_ms);
    }
    if (TAKE_AND_SET(follower->told_repeated_ms, follower->repeated_ms) != follower->repeated_ms) {
        json_set_int(signs, "RepeatedAge", now_ms - follower->repeated_ms);
    }
    if (json_object_size(signs) > 0) {
        json_set_int(signs, "PaceMs", follower->pace_ms);
        follower->told_ms = now_ms;
        peer_group_tell_leader(follower->peers, STALL_LEADER_SIGNS, TAKE(signs));
    }
}

void stall_follower_tick(struct stall_follower *follower, struct stall_timer *stall)
{
    if (!stall_follower_is_heard(follower)) {
        stall->told_pace_ms = 0;
        return;
    }
    stall->told_pace_ms = follower->jobs_pace_ms;
    follower->pace_ms = stall_timer_pace_ms(stall);
    follower->repeated_ms = stall->repeated_ms;
    if (follower->urgent || clock_now_ms() - follower->told_ms >= stall_timer_output_ms(stall)) {
        send_signs(follower);
    }
}

void stall_follower_looked(struct stall_follower *follower, bool spinning, const struct strv *notes)
{
    if (follower && follower->look_round) {
        send_signs(follower);
        peer_group_tell_leader(follower->peers, STALL_LEADER_LOOKED,
                               json_pack("{sI sb so}", "Round",
                                         (json_int_t)TAKE_AND_SET(follower->look_round, 0),
                                         "Spinning", spinning, "Notes",
                                         json_from_strings(notes ? notes->items : NULL)));
    }
}

void stall_follower_surveyed(struct stall_follower *follower, const json_t *processes, bool empty,
                             int finisher, const char *note)
{
    if (!follower || !follower->survey_round) {
        return;
    }
    struct peer_group *peers = follower->peers;
    json_t *share =
        stall_merge_share(processes, follower->code_dirs.items,
                          peer_group_name(peers, peer_group_self(peers)), peer_group_size(peers));
    if (note) {
        stall_report_note(share, note);
    }
    free(follower->whereabouts);
    follower->whereabouts = stall_report_locate(share, false);
    follower->surveyed_ms = clock_now_ms();
    send_signs(follower);
    peer_group_tell_leader(peers, STALL_LEADER_SURVEYED,
                           json_pack("{sI si sb so}", "Round",
                                     (json_int_t)TAKE_AND_SET(follower->survey_round, 0),
                                     "Finisher", finisher, "Empty", empty, "Report", share));
}

/* Delivery makes the leader's clock look behind, so a small lag proves nothing. */
static int64_t leaders_lead_ms(const struct stall_follower *follower)
{
    int64_t lead_ms = follower->leads_ms[0];
    for (size_t i = 1; i < MIN(follower->lead_count, CLOCK_SAMPLES); i++) {
        lead_ms = MAX(lead_ms, follower->leads_ms[i]);
    }
    int64_t doubt_ms =
        follower->lead_count < CLOCK_SAMPLES ? DELIVERY_MAX_MS : BEST_DELIVERY_MAX_MS;
    return peer_group_self(follower->peers) > 0 && (lead_ms > 0 || lead_ms < -doubt_ms) ? lead_ms
                                                                                        : 0;
}

void stall_follower_conclude(struct stall_follower *follower, bool completed, json_t *diagnosis)
{
    enter(follower, STALL_LEADER_ENDED, completed);
    if (!follower || !diagnosis) {
        return;
    }
    const char *kind = json_get_str(diagnosis, "Kind");
    if (!str_eq(kind, "stall")) {
        json_set_int(diagnosis, "TimeMs",
                     json_get_int(diagnosis, "TimeMs", 0) + leaders_lead_ms(follower));
    }
    if (str_eq(kind, "effect")) {
        peer_group_tell_leader(follower->peers, STALL_LEADER_PUZZLED, json_object());
    } else if (clock_now_ms() - follower->surveyed_ms < SURVEY_FRESH_MS) {
        json_set_str(json_ensure_object(diagnosis, "Clue"), "Whereabouts", follower->whereabouts);
    }
}
