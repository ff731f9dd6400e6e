#include "host/watchdog/stall_leader.h"

#include "host/watchdog/activity_probe.h"
#include "host/watchdog/stall_log.h"
#include "observe/stack/stacks.h"
#include "observe/stall/stall_merge.h"
#include "observe/stall/stall_timer.h"

/* A little more than a host allows itself. */
#define LOOK_TIMEOUT_MS (ACTIVITY_PROBE_TIMEOUT_MS + 5 * SECOND_MS)
#define SURVEY_TIMEOUT_MS (STACKS_TIMEOUT_MS + 7 * SECOND_MS)

enum { NAMED_MAX = 4 };

enum roll_kind { ROLL_LOOK, ROLL_SURVEY, ROLL_KINDS };

/* A question to all hosts. */
struct roll {
    int64_t round;
    int64_t asked_ms;
    int64_t due_ms; /* 0 while none is open */
    size_t owing;
};

struct member {
    enum stall_leader_state state;
    bool owes[ROLL_KINDS];
    bool empty;    /* by its last survey, it has no process, */
    bool rankless; /* or none that is a rank */
    bool has_finisher;
    int64_t pace_ms;  /* as stall_timer_pace_ms */
    int64_t finisher; /* a rank of its own that has ended well */
};

struct waiter {
    watchdog_callback *callback;
    void *arg;
};

struct stall_leader {
    struct peer_group *peers;
    struct member *members;
    watchdog_callback *on_stall;
    void *arg;

    struct stall_timer stall;
    bool ends;    /* the policy is more than a warning */
    bool judging; /* all hosts have started, and some still run */
    bool over;
    bool puzzled;
    struct loop_source *ticker;
    int64_t tick_due_ms;
    int64_t news_ms;
    int64_t news_progress_ms;

    struct roll rolls[ROLL_KINDS];
    bool suspects; /* the survey that is under way can raise the alarm */
    struct stall_facts facts;
    json_t *notes; /* a report that has only the notes of the last look */
    struct stall_merge merge;
    VEC(struct waiter) waiters;
};

static bool can_answer(const struct stall_leader *leader, size_t host)
{
    enum stall_leader_state state = leader->members[host].state;
    return state != STALL_LEADER_UNSTARTED && state != STALL_LEADER_ENDED &&
           peer_group_presence(leader->peers, host) == PEER_PRESENT;
}

static void tell(const struct stall_leader *leader, json_t *report)
{
    if (leader->on_stall) {
        leader->on_stall(report, leader->arg);
    }
}

static void send_news(struct stall_leader *leader, int64_t now_ms)
{
    leader->news_ms = now_ms;
    leader->news_progress_ms = leader->stall.progress_ms;
    peer_group_tell_all(leader->peers, STALL_LEADER_MESSAGES,
                        json_pack("{sI sI sI}", "PaceMs", (json_int_t)leader->stall.told_pace_ms,
                                  "ProgressAge", (json_int_t)(now_ms - leader->stall.progress_ms),
                                  "WallMs", (json_int_t)clock_wall_ms()));
}

static void note_progress(struct stall_leader *leader, int64_t at_ms)
{
    if (!leader->over && stall_log_note_progress(&leader->stall, at_ms)) {
        tell(leader, NULL);
    }
}

static void open_roll(struct stall_leader *leader, enum roll_kind kind)
{
    struct roll *roll = &leader->rolls[kind];
    roll->round++;
    roll->asked_ms = clock_now_ms();
    roll->due_ms = roll->asked_ms + (kind == ROLL_LOOK ? LOOK_TIMEOUT_MS : SURVEY_TIMEOUT_MS);
    roll->owing = 0;
    for (size_t host = 0; host < peer_group_size(leader->peers); host++) {
        leader->members[host].owes[kind] = can_answer(leader, host);
        roll->owing += leader->members[host].owes[kind];
    }
    peer_group_tell_all(leader->peers, kind == ROLL_LOOK ? STALL_LEADER_LOOK : STALL_LEADER_SURVEY,
                        json_pack("{sI}", "Round", (json_int_t)roll->round));
}

static void excuse(struct stall_leader *leader, enum roll_kind kind, size_t host)
{
    leader->rolls[kind].owing -= TAKE_AND_SET(leader->members[host].owes[kind], false);
}

/* Joins one that is under way. */
static void begin_survey(struct stall_leader *leader)
{
    if (!leader->rolls[ROLL_SURVEY].due_ms) {
        open_roll(leader, ROLL_SURVEY);
    }
}

typedef bool host_test(const struct stall_leader *leader, size_t host);

static bool has_ended(const struct stall_leader *leader, size_t host)
{
    const struct member *member = &leader->members[host];
    return member->state >= STALL_LEADER_ENDING ||
           (member->state == STALL_LEADER_RUNNING && member->empty);
}

static bool has_no_rank(const struct stall_leader *leader, size_t host)
{
    return leader->merge.ranked && leader->members[host].rankless && !has_ended(leader, host);
}

static bool is_mute(const struct stall_leader *leader, size_t host)
{
    return leader->members[host].owes[ROLL_SURVEY];
}

static bool is_unseen(const struct stall_leader *leader, size_t host)
{
    return !can_answer(leader, host) && !has_ended(leader, host);
}

/* Returns how many hosts pass the test. */
static size_t list_hosts(const struct stall_leader *leader, host_test *test, const char *before,
                         struct strv *out)
{
    SCOPED(buf_done) struct buf text = {0};
    size_t count = 0;
    for (size_t host = 0; host < peer_group_size(leader->peers); host++) {
        if (test(leader, host) && count++ < NAMED_MAX) {
            buf_printf(&text, "%s %s", count > 1 ? "," : before,
                       peer_group_name(leader->peers, host));
        }
    }
    if (count > NAMED_MAX) {
        buf_printf(&text, " and %zu more", count - NAMED_MAX);
    }
    if (count > 0) {
        strv_add(out, text.data);
    }
    return count;
}

static void name_a_finisher(const struct stall_leader *leader, struct strv *out)
{
    for (size_t host = 0; host < peer_group_size(leader->peers); host++) {
        if (leader->members[host].has_finisher && !has_ended(leader, host)) {
            strv_addf(out, "rank %lld has ended on %s", (long long)leader->members[host].finisher,
                      peer_group_name(leader->peers, host));
            return;
        }
    }
}

static void declare(struct stall_leader *leader, json_t *report, const struct strv *absences)
{
    SCOPED(strv_done) struct strv lines = {0};
    json_to_strings(json_object_get(leader->notes, "Notes"), &lines);
    VEC_EACH(note, &lines) {
        stall_report_note(report, *note);
    }
    struct stall_facts facts = leader->facts;
    facts.absences = absences->items;
    stall_report_declare(report, &facts);
    leader->over = stall_timer_declare(&leader->stall, leader->ends);
    stall_log_log(report, leader->over);
    tell(leader, report);
    if (leader->stall.declared) {
        peer_group_tell_all(leader->peers, STALL_LEADER_VERDICT, stall_merge_brief(report));
    }
}

static void end_survey(struct stall_leader *leader)
{
    SCOPED(strv_done) struct strv absences = {0};
    size_t ended = list_hosts(leader, has_ended, "the script has ended on", &absences);
    name_a_finisher(leader, &absences);
    list_hosts(leader, has_no_rank, "no rank is running on", &absences);
    list_hosts(leader, is_mute, "no answer came from", &absences);
    size_t unseen = list_hosts(leader, is_unseen, "nothing is known of", &absences);
    SCOPED_JSON json_t *report = stall_merge_finish(&leader->merge, clock_wall_ms());
    bool running = ended + unseen < peer_group_size(leader->peers);
    SCOPED_JSON json_t *stacks = running && leader->waiters.len > 0 ? json_deep_copy(report) : NULL;
    for (size_t i = 0; stacks && i < absences.len; i++) {
        stall_report_note(stacks, absences.items[i]);
    }
    VEC_EACH(waiter, &leader->waiters) {
        waiter->callback(stacks, waiter->arg);
    }
    leader->waiters.len = 0;
    if (!TAKE_AND_SET(leader->suspects, false) || !leader->judging) {
        return;
    }
    if (!running) {
        note_progress(leader, clock_now_ms()); /* only uploads are left, with their own deadline */
    } else if (stall_timer_judge(&leader->stall, clock_now_ms()) != STALL_NONE) {
        declare(leader, report, &absences);
    }
}

static void end_look(struct stall_leader *leader)
{
    enum stall_verdict verdict =
        stall_timer_judge(&leader->stall, leader->rolls[ROLL_LOOK].asked_ms);
    if (verdict == STALL_NONE || !leader->judging) {
        return;
    }
    bool spinning = leader->facts.activity == STALL_ACTIVITY_SPINNING;
    leader->facts = stall_log_facts(&leader->stall, verdict, spinning);
    leader->suspects = true;
    begin_survey(leader);
}

static void close_rolls(struct stall_leader *leader)
{
    static void (*const ends[])(struct stall_leader *) = {end_look, end_survey};
    for (size_t kind = 0; kind < ROLL_KINDS; kind++) {
        struct roll *roll = &leader->rolls[kind];
        if (roll->due_ms && (roll->owing == 0 || clock_now_ms() >= roll->due_ms)) {
            roll->due_ms = 0;
            ends[kind](leader);
        }
    }
}

/* While a host fetches its input or installs packages, the others have reason to wait. */
static void take_stock(struct stall_leader *leader, int64_t now_ms)
{
    bool starting = false;
    bool running = false;
    int64_t pace_ms = 0; /* the job is never silent for longer than its most talkative host */
    for (size_t host = 0; host < peer_group_size(leader->peers); host++) {
        bool present = peer_group_presence(leader->peers, host) == PEER_PRESENT;
        starting |= present && leader->members[host].state < STALL_LEADER_RUNNING;
        running |= present && leader->members[host].state == STALL_LEADER_RUNNING;
        const struct member *member = &leader->members[host];
        if (present && member->state == STALL_LEADER_RUNNING && member->pace_ms > 0) {
            pace_ms = MIN(pace_ms ?: member->pace_ms, member->pace_ms);
        }
        if (!can_answer(leader, host)) {
            excuse(leader, ROLL_LOOK, host);
            excuse(leader, ROLL_SURVEY, host);
        }
    }
    leader->stall.told_pace_ms = pace_ms;
    leader->judging = running && !starting && !leader->over;
    if (starting) {
        note_progress(leader, now_ms);
    }
}

static void on_tick(void *arg)
{
    struct stall_leader *leader = arg;
    struct stall_timer *stall = &leader->stall;
    int64_t now_ms = clock_now_ms();
    stall_timer_excuse_if_late(stall, leader->tick_due_ms, now_ms);
    take_stock(leader, now_ms);
    close_rolls(leader);
    if (stall->progress_ms != leader->news_progress_ms &&
        now_ms - leader->news_ms >= stall_timer_output_ms(stall)) {
        send_news(leader, clock_now_ms());
    }
    bool asking = leader->rolls[ROLL_LOOK].due_ms || leader->suspects;
    if (leader->judging && !stall->declared && !asking &&
        stall_timer_judge(stall, now_ms) != STALL_NONE) {
        leader->facts.activity = STALL_ACTIVITY_IDLE;
        json_array_clear(json_object_get(leader->notes, "Notes"));
        open_roll(leader, ROLL_LOOK);
    }
    int64_t tick_ms = stall_timer_tick_ms(stall->given_ms, stall->warn_ms);
    leader->tick_due_ms = clock_now_ms() + tick_ms;
    loop_timer_set(leader->ticker, tick_ms);
}

/* A start or a good end is progress. */
static void on_state(size_t from, const json_t *body, void *arg)
{
    struct stall_leader *leader = arg;
    int64_t state = json_get_int(body, "State", 0);
    leader->members[from].state = (enum stall_leader_state)MIN(MAX(state, 0), STALL_LEADER_ENDED);
    int64_t after_ms = MAX(json_get_int(body, "AfterMs", 0), 0);
    if (TAKE_AND_SET(leader->stall.given_ms, after_ms) != after_ms) {
        loop_timer_set(leader->ticker, 0);
    }
    leader->stall.warn_ms = MAX(json_get_int(body, "WarnMs", 0), 0);
    leader->ends = json_get_bool(body, "Ends");
    if (state == STALL_LEADER_RUNNING) {
        note_progress(leader, clock_now_ms());
        leader->news_ms = 0; /* the host needs our clock, in case it fails at once */
    } else if (json_get_bool(body, "Completed")) {
        note_progress(leader, clock_now_ms());
    } else if (state >= STALL_LEADER_ENDING) {
        stall_timer_active(&leader->stall, clock_now_ms());
    }
}

static void on_signs(size_t from, const json_t *body, void *arg)
{
    struct stall_leader *leader = arg;
    int64_t now_ms = clock_now_ms();
    leader->members[from].pace_ms = MAX(json_get_int(body, "PaceMs", 0), 0);
    stall_timer_repeated(&leader->stall,
                         now_ms - MAX(json_get_int(body, "RepeatedAge", now_ms), 0));
    note_progress(leader, now_ms - MAX(json_get_int(body, "ProgressAge", now_ms), 0));
    stall_timer_active(&leader->stall, now_ms - MAX(json_get_int(body, "ActiveAge", now_ms), 0));
}

static bool is_awaited(struct stall_leader *leader, enum roll_kind kind, size_t from,
                       const json_t *body)
{
    const struct roll *roll = &leader->rolls[kind];
    return roll->due_ms && leader->members[from].owes[kind] &&
           json_get_int(body, "Round", 0) == roll->round;
}

static void on_looked(size_t from, const json_t *body, void *arg)
{
    struct stall_leader *leader = arg;
    if (!is_awaited(leader, ROLL_LOOK, from, body)) {
        return;
    }
    if (json_get_bool(body, "Spinning")) {
        leader->facts.activity = STALL_ACTIVITY_SPINNING;
    }
    stall_merge_notes(leader->notes, body);
    excuse(leader, ROLL_LOOK, from);
    close_rolls(leader);
}

static void on_surveyed(size_t from, const json_t *body, void *arg)
{
    struct stall_leader *leader = arg;
    if (!is_awaited(leader, ROLL_SURVEY, from, body)) {
        return;
    }
    const json_t *share = json_object_get(body, "Report");
    struct member *member = &leader->members[from];
    member->finisher = json_get_int(body, "Finisher", -1);
    member->has_finisher = member->finisher >= 0;
    member->empty = json_get_bool(body, "Empty");
    member->rankless = !stall_merge_add(&leader->merge, share) &&
                       json_array_size(json_object_get(share, "Groups")) > 0;
    excuse(leader, ROLL_SURVEY, from);
    close_rolls(leader);
}

/* Each host keeps its own survey, to say where it was if it is stopped with no error to show. */
static void on_puzzled(size_t from, const json_t *body, void *arg)
{
    (void)from;
    (void)body;
    struct stall_leader *leader = arg;
    if (!TAKE_AND_SET(leader->puzzled, true)) {
        begin_survey(leader);
    }
}

static void subscribe(struct stall_leader *leader, bool on)
{
    static const struct {
        const char *topic;
        peer_group_handler *handler;
    } topics[] = {
        {STALL_LEADER_STATE, on_state},     {STALL_LEADER_SIGNS, on_signs},
        {STALL_LEADER_LOOKED, on_looked},   {STALL_LEADER_SURVEYED, on_surveyed},
        {STALL_LEADER_PUZZLED, on_puzzled},
    };
    for (size_t i = 0; i < ARRAY_LEN(topics); i++) {
        peer_group_subscribe(leader->peers, topics[i].topic, on ? topics[i].handler : NULL, leader);
    }
}

struct stall_leader *stall_leader_new(struct loop *loop, struct peer_group *peers,
                                      watchdog_callback *on_stall, void *arg)
{
    if (!peers || peer_group_self(peers) != 0) {
        return NULL;
    }
    struct stall_leader *leader = xmalloc(sizeof(*leader));
    *leader = (struct stall_leader){
        .peers = peers,
        .members = xcalloc(peer_group_size(peers), sizeof(*leader->members)),
        .on_stall = on_stall,
        .arg = arg,
        .ticker = loop_timer(loop, on_tick, leader),
        .tick_due_ms = clock_now_ms(),
        .notes = stall_report_new(NULL, NULL, 0),
    };
    stall_timer_init(&leader->stall, 0, leader->tick_due_ms);
    subscribe(leader, true);
    loop_timer_set(leader->ticker, 0);
    return leader;
}

void stall_leader_free(struct stall_leader *leader)
{
    if (!leader) {
        return;
    }
    leader->suspects = false;
    end_survey(leader);
    subscribe(leader, false);
    free(leader->waiters.items);
    json_decref(leader->notes);
    loop_source_free(leader->ticker);
    free(leader->members);
    free(leader);
}

void stall_leader_stacks(struct stall_leader *leader, watchdog_callback *callback, void *arg)
{
    VEC_PUSH(&leader->waiters, (struct waiter){callback, arg});
    begin_survey(leader);
}
