#include "host/watchdog/stall_leader.h"

#include "host/watchdog/activity_probe.h"
#include "host/watchdog/stall_log.h"
#include "observe/stack/stacks.h"
#include "observe/stall/stall_merge.h"
#include "observe/stall/stall_timer.h"

/* A little more than a host allows itself. */
#define LOOK_PATIENCE_MS (SENSES_PATIENCE_MS + 5 * SECOND_MS)
#define SURVEY_PATIENCE_MS (STACKS_PATIENCE_MS + 7 * SECOND_MS)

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
    enum council_state state;
    bool owes[ROLL_KINDS];
    bool empty;    /* by its last survey, it has no process, */
    bool rankless; /* or none that is a rank */
    bool has_finisher;
    int64_t finisher; /* a rank of its own that has ended well */
};

struct waiter {
    watch_callback *callback;
    void *arg;
};

struct council {
    struct crew *crew;
    struct member *members;
    watch_callback *on_stall;
    void *arg;

    struct stall stall;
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

static bool can_answer(const struct council *council, size_t host)
{
    enum council_state state = council->members[host].state;
    return state != COUNCIL_UNSTARTED && state != COUNCIL_ENDED &&
           crew_presence(council->crew, host) == CREW_PRESENT;
}

static void tell(const struct council *council, json_t *report)
{
    if (council->on_stall) {
        council->on_stall(report, council->arg);
    }
}

static void send_news(struct council *council, int64_t now_ms)
{
    council->news_ms = now_ms;
    council->news_progress_ms = council->stall.progress_ms;
    crew_tell_all(council->crew, COUNCIL_NEWS,
                  json_pack("{sI sI}", "ProgressAge",
                            (json_int_t)(now_ms - council->stall.progress_ms), "WallMs",
                            (json_int_t)clock_wall_ms()));
}

static void note_progress(struct council *council, int64_t at_ms)
{
    if (!council->over && alarm_note_progress(&council->stall, at_ms)) {
        tell(council, NULL);
    }
}

static void open_roll(struct council *council, enum roll_kind kind)
{
    struct roll *roll = &council->rolls[kind];
    roll->round++;
    roll->asked_ms = clock_now_ms();
    roll->due_ms = roll->asked_ms + (kind == ROLL_LOOK ? LOOK_PATIENCE_MS : SURVEY_PATIENCE_MS);
    roll->owing = 0;
    for (size_t host = 0; host < crew_size(council->crew); host++) {
        council->members[host].owes[kind] = can_answer(council, host);
        roll->owing += council->members[host].owes[kind];
    }
    crew_tell_all(council->crew, kind == ROLL_LOOK ? COUNCIL_LOOK : COUNCIL_SURVEY,
                  json_pack("{sI}", "Round", (json_int_t)roll->round));
}

static void excuse(struct council *council, enum roll_kind kind, size_t host)
{
    council->rolls[kind].owing -= TAKE_AND_SET(council->members[host].owes[kind], false);
}

/* Joins one that is under way. */
static void begin_survey(struct council *council)
{
    if (!council->rolls[ROLL_SURVEY].due_ms) {
        open_roll(council, ROLL_SURVEY);
    }
}

typedef bool host_test(const struct council *council, size_t host);

static bool has_ended(const struct council *council, size_t host)
{
    const struct member *member = &council->members[host];
    return member->state >= COUNCIL_ENDING || (member->state == COUNCIL_RUNNING && member->empty);
}

static bool has_no_rank(const struct council *council, size_t host)
{
    return council->merge.ranked && council->members[host].rankless && !has_ended(council, host);
}

static bool is_mute(const struct council *council, size_t host)
{
    return council->members[host].owes[ROLL_SURVEY];
}

static bool is_unseen(const struct council *council, size_t host)
{
    return !can_answer(council, host) && !has_ended(council, host);
}

/* Returns how many hosts pass the test. */
static size_t list_hosts(const struct council *council, host_test *test, const char *before,
                         struct strv *out)
{
    SCOPED(buf_done) struct buf text = {0};
    size_t count = 0;
    for (size_t host = 0; host < crew_size(council->crew); host++) {
        if (test(council, host) && count++ < NAMED_MAX) {
            buf_printf(&text, "%s %s", count > 1 ? "," : before, crew_name(council->crew, host));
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

static void name_a_finisher(const struct council *council, struct strv *out)
{
    for (size_t host = 0; host < crew_size(council->crew); host++) {
        if (council->members[host].has_finisher && !has_ended(council, host)) {
            strv_addf(out, "rank %lld has ended on %s", (long long)council->members[host].finisher,
                      crew_name(council->crew, host));
            return;
        }
    }
}

static void declare(struct council *council, json_t *report, const struct strv *absences)
{
    SCOPED(strv_done) struct strv lines = {0};
    json_to_strings(json_object_get(council->notes, "Notes"), &lines);
    VEC_EACH(note, &lines) {
        stall_report_note(report, *note);
    }
    struct stall_facts facts = council->facts;
    facts.absences = absences->items;
    stall_report_declare(report, &facts);
    council->over = stall_declare(&council->stall, council->ends);
    alarm_log(report, council->over);
    tell(council, report);
    if (council->stall.declared) {
        crew_tell_all(council->crew, COUNCIL_VERDICT, stall_merge_brief(report));
    }
}

static void end_survey(struct council *council)
{
    SCOPED(strv_done) struct strv absences = {0};
    size_t ended = list_hosts(council, has_ended, "the script has ended on", &absences);
    name_a_finisher(council, &absences);
    list_hosts(council, has_no_rank, "no rank is running on", &absences);
    list_hosts(council, is_mute, "no answer came from", &absences);
    size_t unseen = list_hosts(council, is_unseen, "nothing is known of", &absences);
    SCOPED_JSON json_t *report = stall_merge_finish(&council->merge, clock_wall_ms());
    bool running = ended + unseen < crew_size(council->crew);
    SCOPED_JSON json_t *stacks =
        running && council->waiters.len > 0 ? json_deep_copy(report) : NULL;
    for (size_t i = 0; stacks && i < absences.len; i++) {
        stall_report_note(stacks, absences.items[i]);
    }
    VEC_EACH(waiter, &council->waiters) {
        waiter->callback(stacks, waiter->arg);
    }
    council->waiters.len = 0;
    if (!TAKE_AND_SET(council->suspects, false) || !council->judging) {
        return;
    }
    if (!running) {
        note_progress(council, clock_now_ms()); /* only uploads are left, with their own deadline */
    } else if (stall_judge(&council->stall, clock_now_ms()) != STALL_NONE) {
        declare(council, report, &absences);
    }
}

static void end_look(struct council *council)
{
    enum stall_verdict verdict = stall_judge(&council->stall, council->rolls[ROLL_LOOK].asked_ms);
    if (verdict == STALL_NONE || !council->judging) {
        return;
    }
    bool spinning = council->facts.activity == STALL_ACTIVITY_SPINNING;
    council->facts = alarm_facts(&council->stall, verdict, spinning);
    council->suspects = true;
    begin_survey(council);
}

static void close_rolls(struct council *council)
{
    static void (*const ends[])(struct council *) = {end_look, end_survey};
    for (size_t kind = 0; kind < ROLL_KINDS; kind++) {
        struct roll *roll = &council->rolls[kind];
        if (roll->due_ms && (roll->owing == 0 || clock_now_ms() >= roll->due_ms)) {
            roll->due_ms = 0;
            ends[kind](council);
        }
    }
}

/* While a host fetches its input or installs packages, the others have reason to wait. */
static void take_stock(struct council *council, int64_t now_ms)
{
    bool starting = false;
    bool running = false;
    for (size_t host = 0; host < crew_size(council->crew); host++) {
        bool present = crew_presence(council->crew, host) == CREW_PRESENT;
        starting |= present && council->members[host].state < COUNCIL_RUNNING;
        running |= present && council->members[host].state == COUNCIL_RUNNING;
        if (!can_answer(council, host)) {
            excuse(council, ROLL_LOOK, host);
            excuse(council, ROLL_SURVEY, host);
        }
    }
    council->judging = running && !starting && !council->over;
    if (starting) {
        note_progress(council, now_ms);
    }
}

static void on_tick(void *arg)
{
    struct council *council = arg;
    struct stall *stall = &council->stall;
    int64_t now_ms = clock_now_ms();
    stall_excuse_if_late(stall, council->tick_due_ms, now_ms);
    take_stock(council, now_ms);
    close_rolls(council);
    if (stall->progress_ms != council->news_progress_ms &&
        now_ms - council->news_ms >= stall_news_ms(stall)) {
        send_news(council, clock_now_ms());
    }
    bool asking = council->rolls[ROLL_LOOK].due_ms || council->suspects;
    if (council->judging && !stall->declared && !asking &&
        stall_judge(stall, now_ms) != STALL_NONE) {
        council->facts.activity = STALL_ACTIVITY_IDLE;
        json_array_clear(json_object_get(council->notes, "Notes"));
        open_roll(council, ROLL_LOOK);
    }
    int64_t tick_ms = stall_tick_ms(stall->given_ms, stall->warn_ms);
    council->tick_due_ms = clock_now_ms() + tick_ms;
    loop_timer_set(council->ticker, tick_ms);
}

/* A start or a good end is progress. */
static void on_state(size_t from, const json_t *body, void *arg)
{
    struct council *council = arg;
    int64_t state = json_get_int(body, "State", 0);
    council->members[from].state = (enum council_state)MIN(MAX(state, 0), COUNCIL_ENDED);
    int64_t after_ms = MAX(json_get_int(body, "AfterMs", 0), 0);
    if (TAKE_AND_SET(council->stall.given_ms, after_ms) != after_ms) {
        loop_timer_set(council->ticker, 0);
    }
    council->stall.warn_ms = MAX(json_get_int(body, "WarnMs", 0), 0);
    council->ends = json_get_bool(body, "Ends");
    if (state == COUNCIL_RUNNING) {
        note_progress(council, clock_now_ms());
        council->news_ms = 0; /* the host needs our clock, in case it fails at once */
    } else if (json_get_bool(body, "Completed")) {
        note_progress(council, clock_now_ms());
    } else if (state >= COUNCIL_ENDING) {
        stall_active(&council->stall, clock_now_ms());
    }
}

static void on_signs(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct council *council = arg;
    int64_t now_ms = clock_now_ms();
    note_progress(council, now_ms - MAX(json_get_int(body, "ProgressAge", now_ms), 0));
    stall_active(&council->stall, now_ms - MAX(json_get_int(body, "ActiveAge", now_ms), 0));
}

static bool is_awaited(struct council *council, enum roll_kind kind, size_t from,
                       const json_t *body)
{
    const struct roll *roll = &council->rolls[kind];
    return roll->due_ms && council->members[from].owes[kind] &&
           json_get_int(body, "Round", 0) == roll->round;
}

static void on_looked(size_t from, const json_t *body, void *arg)
{
    struct council *council = arg;
    if (!is_awaited(council, ROLL_LOOK, from, body)) {
        return;
    }
    if (json_get_bool(body, "Spinning")) {
        council->facts.activity = STALL_ACTIVITY_SPINNING;
    }
    stall_merge_notes(council->notes, body);
    excuse(council, ROLL_LOOK, from);
    close_rolls(council);
}

static void on_surveyed(size_t from, const json_t *body, void *arg)
{
    struct council *council = arg;
    if (!is_awaited(council, ROLL_SURVEY, from, body)) {
        return;
    }
    const json_t *share = json_object_get(body, "Report");
    struct member *member = &council->members[from];
    member->finisher = json_get_int(body, "Finisher", -1);
    member->has_finisher = member->finisher >= 0;
    member->empty = json_get_bool(body, "Empty");
    member->rankless = !stall_merge_add(&council->merge, share) &&
                       json_array_size(json_object_get(share, "Groups")) > 0;
    excuse(council, ROLL_SURVEY, from);
    close_rolls(council);
}

/* Each host keeps its own survey, to say where it was if it is stopped with no error to show. */
static void on_puzzled(size_t from, const json_t *body, void *arg)
{
    (void)from;
    (void)body;
    struct council *council = arg;
    if (!TAKE_AND_SET(council->puzzled, true)) {
        begin_survey(council);
    }
}

static void subscribe(struct council *council, bool on)
{
    static const struct {
        const char *topic;
        crew_handler *handler;
    } topics[] = {
        {COUNCIL_STATE, on_state},       {COUNCIL_SIGNS, on_signs},     {COUNCIL_LOOKED, on_looked},
        {COUNCIL_SURVEYED, on_surveyed}, {COUNCIL_PUZZLED, on_puzzled},
    };
    for (size_t i = 0; i < ARRAY_LEN(topics); i++) {
        crew_subscribe(council->crew, topics[i].topic, on ? topics[i].handler : NULL, council);
    }
}

struct council *council_new(struct loop *loop, struct crew *crew, watch_callback *on_stall,
                            void *arg)
{
    if (!crew || crew_self(crew) != 0) {
        return NULL;
    }
    struct council *council = xmalloc(sizeof(*council));
    *council = (struct council){
        .crew = crew,
        .members = xcalloc(crew_size(crew), sizeof(*council->members)),
        .on_stall = on_stall,
        .arg = arg,
        .ticker = loop_timer(loop, on_tick, council),
        .tick_due_ms = clock_now_ms(),
        .notes = stall_report_new(NULL, NULL, 0),
    };
    stall_init(&council->stall, 0, council->tick_due_ms);
    subscribe(council, true);
    loop_timer_set(council->ticker, 0);
    return council;
}

void council_free(struct council *council)
{
    if (!council) {
        return;
    }
    council->suspects = false;
    end_survey(council);
    subscribe(council, false);
    free(council->waiters.items);
    json_decref(council->notes);
    loop_source_free(council->ticker);
    free(council->members);
    free(council);
}

void council_stacks(struct council *council, watch_callback *callback, void *arg)
{
    VEC_PUSH(&council->waiters, (struct waiter){callback, arg});
    begin_survey(council);
}
