#include "observe/failure/reason_text.h"
#include "base/own_secrets.h"

#include <signal.h>
#include <string.h>

#include "base/str.h"
#include "base/utf8.h"
#include "observe/failure/known_messages.h"
#include "observe/failure/reason.h"
#include "observe/failure/root_cause.h"
#include "observe/stack/frame.h"

#define ELLIPSIS "..."

enum { LISTED_MAX = 20, LAST_LINES = 20, NAMED_MAX = 8, PLACE_MAX = 100, RANKS_MAX = 4096 };
enum { SAME_MOMENT_MS = 20 };

struct brief {
    const struct reason_facts *facts;
    struct error_line words; /* the program's last */
    struct root_cause blame;
    const struct fault *shown; /* the fault whose text and place are given, or NULL */
    struct reason reason;
};

static void brief_done(struct brief *brief)
{
    error_line_done(&brief->words);
    reason_done(&brief->reason);
}

static void separate(struct buf *list)
{
    buf_add_str(list, list->len > 0 ? ", " : "");
}

static unsigned traits_of(const struct brief *brief)
{
    return brief->shown ? brief->shown->traits : 0;
}

static const char *host_of(const struct reason_facts *facts, const struct origin *origin)
{
    bool several = facts->options->host != NULL;
    for (size_t i = 0; i < facts->origin_count; i++) {
        several |= *facts->origins[i].host && !str_eq(facts->origins[i].host, origin->host);
    }
    if (*origin->host) {
        return several ? origin->host : NULL;
    }
    return origin->relayed ? NULL : facts->options->host;
}

static void add_where(struct buf *out, const struct reason_facts *facts, const json_t *frame,
                      const struct origin *origin, int process)
{
    const char *host = host_of(facts, origin);
    if (frame) {
        SCOPED(freep) char *place = frame_place(frame, facts->options->code_dirs);
        size_t excess = MAX(utf8_count(place), PLACE_MAX) - PLACE_MAX;
        buf_printf(out, "%s%s", excess ? ELLIPSIS : "", place + utf8_prefix(place, excess));
    }
    if (origin->rank != NO_RANK || process != NO_RANK) {
        separate(out);
        buf_printf(out, "%s %d%s", origin->rank != NO_RANK ? "rank" : "process",
                   origin->rank != NO_RANK ? origin->rank : process, host ? " " : "");
    } else if (host) {
        separate(out);
    }
    if (host) {
        buf_printf(out, "on %s", host);
    }
}

static const char *kind_of(const struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    if (!cause || cause->role == FAULT_EXIT) {
        return "exit";
    }
    if (cause->role == FAULT_DEATH) {
        return "signal";
    }
    if (fault_is_effect(cause) && !(cause->role == FAULT_WRAPPER && cause->frame)) {
        return "effect";
    }
    return cause->traits & TRAIT_EXCEPTION ? "exception" : "message";
}

/* The program's last words, if they say more than its faults do. Native code states the check that
 * has failed, and then aborts. */
static const char *telling_words(const struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    const struct fault *suspect = brief->blame.suspect;
    const struct error_line *words = &brief->words;
    if (cause && cause->role != FAULT_EXIT) {
        bool aborted =
            cause->role == FAULT_DEATH && (cause->signal == SIGABRT || cause->signal == SIGTRAP);
        return aborted && words->grade >= ERROR_LINE_COMPLAINT ? words->text : NULL;
    }
    if (!suspect || brief->blame.words_lead) {
        return words->text;
    }
    return suspect->role == FAULT_REMARK && words->text && !str_eq(words->text, suspect->cause) &&
                   !(suspect->traits & TRAIT_WRITE) && words->grade >= ERROR_LINE_LABELLED
               ? words->text
               : NULL;
}

/* Of what is read at one moment, stdout comes first, although it may have been written last. */
static bool may_have_come_later(const struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    int64_t words_ms = brief->facts->last_output->streams[0].time_ms;
    return cause && (cause->traits & TRAIT_IMPORT) && cause->stream == 1 && brief->words.text &&
           brief->words.stream == 0 && cause->seen_ms - words_ms <= SAME_MOMENT_MS;
}

static void state_cause(struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    const struct fault *suspect = brief->blame.suspect;
    const char *program = brief->facts->options->program;
    brief->reason.kind = kind_of(brief);
    brief->shown = cause ?: suspect;
    if (!cause) {
        SCOPED(freep) char *status = proc_status_text(brief->facts->end->status);
        buf_printf(&brief->reason.cause, "%s %s", program, status);
    } else if (cause->role == FAULT_EXIT) {
        buf_printf(&brief->reason.cause, "%s %s", program, cause->cause);
    } else {
        buf_add_str(&brief->reason.cause, cause->cause);
    }
    const char *words = telling_words(brief);
    if (words) {
        buf_printf(&brief->reason.cause, " after printing: %s", words);
        brief->shown = cause && cause->role == FAULT_DEATH ? cause : NULL;
    } else if (suspect && str_eq(brief->reason.kind, "exit")) {
        buf_printf(&brief->reason.cause, " after printing: %s", suspect->cause);
        brief->shown = suspect;
    }
    if (suspect && brief->shown != suspect && (!words || brief->blame.words_lead)) {
        buf_printf(&brief->reason.notes, "; before it: %s", suspect->cause);
    }
    if (brief->shown && brief->shown->context) {
        buf_printf(&brief->reason.notes, "; %s", brief->shown->context);
    }
    if (brief->blame.words_trail) {
        buf_printf(&brief->reason.notes, "; after it: %s", brief->words.text);
    } else if (!words && may_have_come_later(brief)) {
        buf_printf(&brief->reason.notes, "; on stdout: %s", brief->words.text);
    }
    if (cause && cause->note) {
        buf_printf(&brief->reason.notes, "; %s", cause->note);
    }
    brief->reason.hint = xstrdup(cause ? cause->hint : NULL);
}

static bool complained(const struct faults *faults, int rank, const char *host)
{
    VEC_EACH(item, &faults->list) {
        const struct fault *fault = *item;
        if ((fault->role == FAULT_TIMEOUT || fault->role == FAULT_LOST_PEER) &&
            (host ? str_eq(fault->origin.host, host) : fault->origin.rank == rank)) {
            return true;
        }
    }
    return false;
}

/* Ranks are numbered from 0, so every number below one that was seen is a rank too. */
static void list_silent(const struct reason_facts *facts, struct strv *out)
{
    int highest = NO_RANK;
    bool all_local = !facts->options->host;
    VEC_EACH(fault, &facts->faults->list) {
        highest = MAX(highest, (*fault)->origin.rank);
    }
    for (size_t i = 0; i < facts->origin_count; i++) {
        highest = MAX(highest, facts->origins[i].rank);
        all_local |= facts->origins[i].relayed;
    }
    for (int rank = 0; all_local && rank <= MIN(highest, RANKS_MAX); rank++) {
        if (!complained(facts->faults, rank, NULL)) {
            strv_addf(out, "rank %d", rank);
        }
    }
    size_t ranks = out->len;
    for (size_t i = 0; ranks == 0 && i < facts->origin_count; i++) {
        const char *host = facts->origins[i].host;
        if (*host && !complained(facts->faults, NO_RANK, host) && !strv_has(out, host)) {
            strv_add(out, host);
        }
    }
}

static void note_laggard(struct brief *brief)
{
    const struct fault *behind = NULL;
    int64_t most = 0;
    VEC_EACH(item, &brief->facts->faults->list) {
        const struct fault *fault = *item;
        if (fault->enqueued > 0 && fault->origin.rank != NO_RANK) {
            behind = !behind || fault->enqueued < behind->enqueued ? fault : behind;
            most = MAX(most, fault->enqueued);
        }
    }
    if (behind && behind->enqueued < most) {
        buf_printf(&brief->reason.notes, "; rank %d had started %lld collectives, and others %lld",
                   behind->origin.rank, (long long)behind->enqueued, (long long)most);
    }
}

static void admit_unknown(struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    if (!str_eq(brief->reason.kind, "effect")) {
        return;
    }
    if (cause->role == FAULT_TIMEOUT) {
        buf_add_str(&brief->reason.notes, "; the cause of the wait is unknown");
    } else {
        reason_put_first(&brief->reason, "effect", REASON_UNKNOWN);
    }
    note_laggard(brief);
    /* A full list may have dropped a rank's complaint. */
    SCOPED(strv_done) struct strv silent = {0};
    if (cause->origin.rank != NO_RANK && brief->facts->faults->list.len < FAULTS_MAX) {
        list_silent(brief->facts, &silent);
    }
    for (size_t i = 0; i < MIN(silent.len, NAMED_MAX); i++) {
        buf_printf(&brief->reason.notes, "%s%s", i ? ", " : "; no such error came from ",
                   silent.items[i]);
    }
    if (silent.len > NAMED_MAX) {
        buf_printf(&brief->reason.notes, " and %zu more", silent.len - NAMED_MAX);
    }
}

static bool names_option(const char *text, const char *name, const char *endings)
{
    SCOPED(freep) char *option = xasprintf("%s%s", name[0] && name[1] ? "--" : "-", name);
    for (const char *at = text; (at = strstr(at, option)); at++) {
        if (at > text && strchr(" [/", at[-1]) && strchr(endings, at[strlen(option)])) {
            return true;
        }
    }
    return false;
}

static void tie_hyperparameters(struct brief *brief)
{
    if (!(traits_of(brief) & TRAIT_USAGE)) {
        return;
    }
    const char *error = brief->shown->cause;
    bool stray_value = strstr(error, "arguments: True") || strstr(error, "arguments: False") ||
                       strstr(error, "arguments: true") || strstr(error, "arguments: false");
    size_t named = 0;
    for (char *const *name = brief->facts->options->hyperparameters; *name; name++) {
        bool flag = stray_value && names_option(buf_str(&brief->shown->text), *name, "]");
        if ((flag || names_option(error, *name, " :,/")) && named++ < 3) {
            separate(&brief->reason.where);
            buf_printf(&brief->reason.where, "hyperparameter %s", *name);
        }
        if (flag && !brief->reason.hint) {
            brief->reason.hint =
                xasprintf("A hyperparameter always comes with a value, but the script's "
                          "--%s takes none. Let it take one, or leave it out.",
                          *name);
        }
    }
}

/* Only the script's own words are worth more than the log. */
static bool is_generic(const char *failure)
{
    static const char *const starts[] = {
        "Training Execution failed", "ExecuteUserScriptError:", "InstallRequirementsError:",
        "InstallModuleError:",       "Framework Error:",
    };
    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        if (str_starts(failure, starts[i])) {
            return true;
        }
    }
    return !*failure || (strstr(failure, "/sm_drivers/") && strstr(failure, "CalledProcessError"));
}

static void replace_cause(struct brief *brief, const char *kind, const char *text)
{
    buf_set_len(&brief->reason.cause, 0);
    buf_set_len(&brief->reason.where, 0);
    buf_set_len(&brief->reason.notes, 0);
    buf_add_str(&brief->reason.cause, text);
    brief->reason.kind = kind;
}

static void list_faults(const struct brief *brief, json_t *effects)
{
    const struct faults *faults = brief->facts->faults;
    for (size_t i = 0; i < faults->list.len; i++) {
        const struct fault *fault = faults->list.items[i];
        bool effect = root_cause_is_effect(faults, fault) || fault->role == FAULT_EXIT;
        bool same_death = brief->shown && fault->signal && fault->signal == brief->shown->signal &&
                          fault->origin.rank == NO_RANK;
        json_t *list = effect ? effects : brief->reason.others;
        if (fault == brief->shown || fault == brief->blame.cause || fault == brief->blame.dump ||
            same_death || (effect && json_array_size(list) >= LISTED_MAX)) {
            continue;
        }
        SCOPED(buf_done) struct buf line = {0};
        SCOPED(buf_done) struct buf where = {0};
        add_where(&where, brief->facts, fault->frame, &fault->origin, fault->process);
        SCOPED(freep) char *cause = own_secrets_mask(fault->cause);
        buf_add(&line, cause, utf8_prefix(cause, DIAGNOSER_LEAD_MAX));
        if (where.len > 0) {
            buf_printf(&line, " (%s)", where.data);
        }
        json_array_append_new(list, json_text(buf_str(&line)));
        if (json_array_size(list) > LISTED_MAX) {
            json_array_remove(list, 0);
        }
    }
}

static void set_text(const struct brief *brief, json_t *diagnosis)
{
    SCOPED(buf_done) struct buf text = {0};
    if (brief->shown && brief->shown != brief->blame.dump) {
        buf_add_str(&text, buf_str(&brief->shown->text));
    }
    if (brief->blame.dump) {
        buf_add_str(&text, buf_str(&brief->blame.dump->text));
    }
    SCOPED(strv_done) struct strv lines = {0};
    if (!brief->shown) {
        last_output_lines(brief->facts->last_output, 1, &lines);
    }
    for (size_t i = MAX(lines.len, LAST_LINES) - LAST_LINES; i < lines.len; i++) {
        buf_printf(&text, "%s\n", lines.items[i]);
    }
    json_set_str(diagnosis, "Traceback", text.len > 0 ? text.data : NULL);
}

static void locate(struct brief *brief, json_t *diagnosis)
{
    const struct root_cause *blame = &brief->blame;
    const struct fault *shown = brief->shown;
    json_t *frame = shown && shown->frame ? shown->frame : blame->dump ? blame->dump->frame : NULL;
    const struct origin *origin = shown && shown != blame->cause ? &shown->origin : &blame->origin;
    origin = origin->rank == NO_RANK ? &blame->origin : origin;
    add_where(&brief->reason.where, brief->facts, frame, origin,
              blame->cause ? blame->cause->process : NO_RANK);
    json_object_update(diagnosis, frame);
    if (origin->rank != NO_RANK) {
        json_set_int(diagnosis, "Rank", origin->rank);
    }
    json_set_str(diagnosis, "Host", host_of(brief->facts, origin));
}

static unsigned signs_of(const struct brief *brief)
{
    const struct fault *cause = brief->blame.cause;
    int code = cause && cause->role == FAULT_EXIT ? cause->code : brief->facts->end->status.code;
    bool killed = !cause || cause->role == FAULT_EXIT
                      ? code == 128 + SIGKILL
                      : cause->signal == SIGKILL || cause->role == FAULT_LOST_PEER;
    bool bus_error = cause && cause->signal == SIGBUS;
    unsigned traits = traits_of(brief);
    bool shared = (traits & TRAIT_SHARED) || (bus_error && cause->traits & TRAIT_NO_PLACE);
    return (killed ? SIGN_KILLED : 0) | (traits & TRAIT_MEMORY ? SIGN_MEMORY : 0) |
           ((traits & TRAIT_WRITE) || bus_error ? SIGN_WRITE : 0) | (shared ? SIGN_SHARED : 0);
}

/* Whether all that was found is how the script took our SIGTERM. */
static bool is_bystander(const struct brief *brief)
{
    const struct diagnoser_end *end = brief->facts->end;
    const struct fault *cause = brief->blame.cause;
    if (!end->stopped_ms || end->failed_step) {
        return false;
    }
    return !cause || (cause->seen_ms >= end->stopped_ms &&
                      (cause->role == FAULT_EXIT || cause->role >= FAULT_WRAPPER ||
                       cause->signal == SIGTERM || str_starts(cause->cause, "KeyboardInterrupt")));
}

/* `written` is the script's own failure file, which a victim writes too, or NULL. */
static const char *grade_of(const struct brief *brief, const char *written)
{
    const struct diagnoser_end *end = brief->facts->end;
    const struct fault *cause = brief->blame.cause;
    const struct known_message *shape = written ? known_messages_of_exception(written) : NULL;
    enum fault_role role = shape ? shape->role : cause ? cause->role : FAULT_EXIT;
    if (end->failed_step) {
        return end->stopped_ms ? "doubtful" : "error";
    }
    if (role == FAULT_TIMEOUT || role == FAULT_LOST_PEER) {
        return role == FAULT_TIMEOUT ? "timeout" : "lost";
    }
    if ((traits_of(brief) & TRAIT_GARBLED) && !written) {
        return "lost";
    }
    if (known_messages_is_about_a_link(written ?: buf_str(&brief->reason.cause))) {
        return "link";
    }
    if (!written && (str_eq(brief->reason.kind, "effect") || str_eq(brief->reason.kind, "peer"))) {
        return str_eq(brief->reason.kind, "peer") ? "bystander" : "lost";
    }
    if (cause && cause->role == FAULT_DEATH) {
        return cause->signal == SIGTERM ? "exit" : cause->signal == SIGKILL ? "kill" : "error";
    }
    bool ended = cause && cause->seen_ms < end->stopped_ms &&
                 (cause->origin.hooked || end->status.code != 0);
    if (end->stopped_ms && !ended) {
        return "doubtful";
    }
    return role == FAULT_EXIT && !written ? "exit" : "error";
}

static void add_clue(const struct brief *brief, const char *written, json_t *diagnosis)
{
    const struct reason_facts *facts = brief->facts;
    const struct fault *first = brief->blame.dump ?: brief->blame.cause;
    json_set_int(diagnosis, "TimeMs", first ? first->seen_ms : facts->now_ms);
    json_object_set_new(diagnosis, "Clue",
                        json_pack("{so si ss so*}", "Witness", json_text(facts->options->host),
                                  "Finisher", facts->finisher, "Grade", grade_of(brief, written),
                                  "Phrase", written ? NULL : reason_save(&brief->reason)));
}

/* The SDK's @remote writes only the repr of the exception whose traceback it has printed. */
static char *place_of_repr(const struct brief *brief, const char *written)
{
    const struct reason *reason = &brief->reason;
    SCOPED(freep)
    char *type = xstrndup(buf_str(&reason->cause), strcspn(buf_str(&reason->cause), ":"));
    const char *rest = str_after(written, strrchr(type, '.') ? strrchr(type, '.') + 1 : type);
    return rest && *rest == '(' && reason->where.len > 0 ? xasprintf(" (%s)", reason->where.data)
                                                         : NULL;
}

json_t *reason_text_diagnosis(const struct reason_facts *facts)
{
    const struct diagnoser_end *end = facts->end;
    SCOPED(brief_done)
    struct brief brief = {
        facts, last_output_words(facts->last_output, facts->faults, end->status.code, NO_RANK),
        .reason.others = json_array()};
    brief.blame = root_cause_find(facts->faults, end->status, &brief.words);
    if (brief.blame.origin.rank != NO_RANK) {
        error_line_done(&brief.words);
        brief.words = last_output_words(facts->last_output, facts->faults, brief.blame.cause->code,
                                        brief.blame.origin.rank);
    }
    json_t *diagnosis = json_object();
    if (is_bystander(&brief)) {
        brief.blame = (struct root_cause){.origin = ORIGIN_UNKNOWN};
        replace_cause(&brief, "peer", "stopped because another host had failed");
    } else {
        state_cause(&brief);
    }
    locate(&brief, diagnosis);
    tie_hyperparameters(&brief);
    if (end->failed_step) {
        replace_cause(&brief, "message", end->failed_step);
        add_where(&brief.reason.where, facts, NULL, &ORIGIN_UNKNOWN, NO_RANK);
    }
    SCOPED(freep) char *file = xstrdup(end->failure_file ?: "");
    const char *written = str_trim(file);
    written = is_generic(written) ? NULL : written;
    brief.reason.signs = signs_of(&brief);
    if (facts->options->host) {
        add_clue(&brief, written, diagnosis);
    }
    reason_weigh(&brief.reason, end->evidence);
    admit_unknown(&brief);
    SCOPED(freep) char *place = written ? place_of_repr(&brief, written) : NULL;
    if (written) {
        replace_cause(&brief, "failure-file", written);
    }
    json_t *effects = json_array();
    list_faults(&brief, effects);
    set_text(&brief, diagnosis);
    reason_publish(&brief.reason, diagnosis);
    if (written) {
        SCOPED(freep)
        char *reason =
            xasprintf("%s%s%s", str_starts(written, DIAGNOSER_PREFIX) ? "" : DIAGNOSER_PREFIX,
                      written, place ?: "");
        json_object_set_new(diagnosis, "Reason", reason_cut(reason, DIAGNOSER_REASON_MAX));
    }
    json_object_update_new(diagnosis,
                           json_pack("{so so* sb}", "Effects", effects, "Evidence",
                                     json_deep_copy(end->evidence), "FromScript", written != NULL));
    return diagnosis;
}

json_t *reason_text_notice(const struct reason_facts *facts)
{
    const struct fault *crash = root_cause_swallowed(facts->faults, facts->now_ms);
    SCOPED(error_line_done)
    struct error_line words = last_output_words(facts->last_output, facts->faults, 0, NO_RANK);
    if (!crash && (words.grade < ERROR_LINE_LABELLED || words.lines_after > 0)) {
        return NULL;
    }
    SCOPED(reason_done) struct reason reason = {.kind = "exit", .others = json_array()};
    buf_printf(&reason.cause, "%s exited with code 0 after printing: %s", facts->options->program,
               crash ? crash->cause : words.text);
    add_where(&reason.where, facts, crash ? crash->frame : NULL,
              crash ? &crash->origin : &ORIGIN_UNKNOWN, crash ? crash->process : NO_RANK);
    SCOPED_JSON json_t *worded = json_object();
    reason_publish(&reason, worded);
    json_t *notice = json_object();
    json_set_str(notice, "Summary", diagnoser_bare(json_get_str(worded, "Reason")));
    json_set_str(notice, "Traceback", crash && crash->text.len > 0 ? crash->text.data : NULL);
    return notice;
}
