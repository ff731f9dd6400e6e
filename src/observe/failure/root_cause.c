#include "observe/failure/root_cause.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"

/* How many ordinary lines a process may print after a fault that is still taken to have ended it.
 * A message's later lines and exit handlers come on the same stream; the other one can only lag. */
enum { DYING_SAME_STREAM = 50, DYING_OTHER_STREAM = 20, PASSING_LINES = 5 };

/* So many steps, or lines on the other stream, are more than an exit handler tends to print. */
enum { WORK_STEPS = 2, WORK_LINES = 3 };

enum standing {
    OUTLIVED,
    SUSPECT, /* it came shortly before the end, but nothing ties it to the end */
    LAST,    /* it was caught, and was the last thing that its process printed */
    ENDED,   /* it ended its process */
};

struct trial {
    const struct faults *faults;
    struct fault *const *items;
    size_t count;
    struct proc_status status;
    bool launched; /* several processes share the output */
    const struct error_line *words;
    enum standing standing[FAULTS_MAX];
};

static bool same_rank(const struct fault *a, const struct fault *b)
{
    return a->origin.rank != NO_RANK && a->origin.rank == b->origin.rank;
}

static bool has_earlier(const struct faults *faults, const struct fault *fault,
                        enum fault_role role)
{
    VEC_EACH(other, &faults->list) {
        if ((*other)->role == role && (*other)->order < fault->order &&
            !faults_is_far(faults, *other)) {
            return true;
        }
    }
    return false;
}

bool root_cause_is_effect(const struct faults *faults, const struct fault *fault)
{
    if (fault->signal == SIGABRT && has_earlier(faults, fault, FAULT_LOST_PEER)) {
        return true;
    }
    if (fault->signal == SIGABRT || (fault->traits & TRAIT_GARBLED)) {
        return has_earlier(faults, fault, FAULT_TIMEOUT);
    }
    return fault_is_effect(fault);
}

/* Whether it is one process's word that another has failed. */
static bool is_report(const struct fault *fault)
{
    return (fault->traits & TRAIT_LAUNCHER) || fault->role == FAULT_WRAPPER ||
           fault->role == FAULT_EXIT || (fault->traits & TRAIT_NO_PLACE) ||
           (fault->role == FAULT_DEATH && !(fault->traits & (TRAIT_DUMP | TRAIT_STATUS)));
}

static const struct fault *report_after(const struct trial *trial, size_t at)
{
    for (size_t i = at + 1; i < trial->count; i++) {
        if (is_report(trial->items[i]) && !faults_is_far(trial->faults, trial->items[i])) {
            return trial->items[i];
        }
    }
    return NULL;
}

/* A process dies once: a later uncaught exception shows that it outlived this fault. */
static bool is_superseded(const struct trial *trial, size_t at)
{
    const struct fault *fault = trial->items[at];
    for (size_t i = at + 1; i < trial->count; i++) {
        const struct fault *later = trial->items[i];
        bool uncaught = (later->traits & TRAIT_EXCEPTION) && (later->traits & TRAIT_FATAL);
        bool own_error = later->role == FAULT_ERROR && !root_cause_is_effect(trial->faults, later);
        if (uncaught && later->counter == fault->counter &&
            (same_rank(later, fault) ? !fault->origin.hooked && (fault->traits & TRAIT_EXCEPTION)
                                     : own_error && !trial->launched)) {
            return true;
        }
    }
    return false;
}

/* The lines that its process printed after it, up to the report of a failure if there is one. */
static int64_t lines_after(const struct fault *fault, const struct fault *report, int stream)
{
    bool frozen = report && report->counter == fault->counter;
    return (frozen ? report->before.own.lines[stream] : fault->counter->lines[stream]) -
           fault->before.own.lines[stream];
}

static bool has_stepped_since(const struct fault *fault)
{
    return fault->counter->steps - fault->before.own.steps >= WORK_STEPS;
}

static bool has_printed_much_later(const struct fault *fault)
{
    return fault->counter->time_ms - fault->before.own.time_ms >= SECOND_MS;
}

/* A traceback that top-level code has caught looks like an uncaught one, so only what follows tells
 * them apart. Lines prove nothing if they may be another process's, or if the script never
 * ended. */
static bool may_be_caught(const struct trial *trial, const struct fault *fault)
{
    return (fault->traits & TRAIT_EXCEPTION) && fault->role == FAULT_ERROR &&
           !fault->origin.hooked && trial->status.code != 0 &&
           (!trial->launched || fault->origin.rank != NO_RANK);
}

/* On the fault's own stream, the last words are looked for only after it. */
static bool is_followed_by_words(const struct trial *trial, const struct fault *fault)
{
    const struct error_line *words = trial->words;
    return words->text && (words->stream == fault->stream ||
                           (int64_t)words->lines_after < lines_after(fault, NULL, words->stream));
}

/* A message that goes on in another line tends to be prose, and so to end in punctuation. */
static bool has_whole_message(const struct fault *fault)
{
    return *fault->cause && !strchr(".,:;", strchr(fault->cause, '\0')[-1]);
}

/* As in "cp: cannot stat". */
static bool names_a_program(const char *text)
{
    return islower((unsigned char)*text) && text[strcspn(text, ": ")] == ':';
}

/* Scripts try optional imports, and no exit handler has much to say that early. Another program's
 * complaint may be an effect, in a shell script that has run on after its main step failed. */
static bool is_optional_import(const struct fault *fault, const struct error_line *words)
{
    return (fault->traits & TRAIT_IMPORT) && !words->is_vague &&
           ((fault->traits & TRAIT_PROBE) || !names_a_program(words->text));
}

/* Whether the script gave another reason for its end: an error of its own after more output, or one
 * line that is the message of `sys.exit` and not the rest of the exception's. */
static bool is_followed_by_other_reason(const struct trial *trial, const struct fault *fault)
{
    if (!may_be_caught(trial, fault) || !is_followed_by_words(trial, fault)) {
        return false;
    }
    bool logged = fault->traits & TRAIT_LOGGED;
    int64_t same = lines_after(fault, NULL, fault->stream);
    int64_t other = lines_after(fault, NULL, !fault->stream);
    if (logged && trial->words->grade >= ERROR_LINE_LABELLED && same + other > 0) {
        return true;
    }
    /* Python flushes stdout before it prints an uncaught exception. */
    if (trial->words->stream != fault->stream) {
        return has_stepped_since(fault) &&
               (other > DYING_OTHER_STREAM || has_printed_much_later(fault) ||
                is_optional_import(fault, trial->words));
    }
    if (same > 0 && same <= PASSING_LINES && is_optional_import(fault, trial->words)) {
        return true;
    }
    return same == 1 && (has_printed_much_later(fault) || other >= WORK_LINES ||
                         (logged && has_whole_message(fault)));
}

/* The best standing that the script's later work leaves a traceback. */
static enum standing standing_after_work(const struct trial *trial, const struct fault *fault)
{
    if (!may_be_caught(trial, fault)) {
        return ENDED;
    }
    bool logged = fault->traits & TRAIT_LOGGED;
    bool later = has_printed_much_later(fault);
    bool other_reason = is_followed_by_other_reason(trial, fault);
    if (has_stepped_since(fault) && (logged || later || other_reason)) {
        /* Without a clear reason, the steps may be those of threads that the exit had to wait for.
         */
        bool sure = is_followed_by_words(trial, fault) && trial->words->grade > ERROR_LINE_NONE &&
                    (later || trial->words->stream == fault->stream);
        return logged || sure ? OUTLIVED : SUSPECT;
    }
    if (logged && later) {
        return other_reason ? OUTLIVED : SUSPECT;
    }
    return other_reason ? SUSPECT : ENDED;
}

/* Whether some process is known to have ended as this fault would end it. */
static bool is_borne_out(const struct trial *trial, size_t at)
{
    const struct fault *fault = trial->items[at];
    bool stalled = trial->status.code == 0; /* no launcher has had its say */
    if (fault->code == trial->status.code || fault->origin.hooked || fault->role == FAULT_EXIT ||
        (stalled && fault->origin.rank != NO_RANK && (fault->traits & TRAIT_EXCEPTION))) {
        return true;
    }
    for (size_t i = at + 1; i < trial->count; i++) {
        const struct fault *end = trial->items[i];
        if ((end->role == FAULT_EXIT || end->signal) &&
            (end->signal ? 128 + end->signal : end->code) == fault->code) {
            return true;
        }
    }
    return false;
}

static enum standing standing_of(const struct trial *trial, size_t at)
{
    const struct fault *fault = trial->items[at];
    bool far = faults_is_far(trial->faults, fault);
    if ((fault->traits & (TRAIT_LAUNCHER | TRAIT_STATUS)) || fault->role == FAULT_SCHEDULER ||
        (fault_is_effect(fault) && !(fault->traits & TRAIT_EXCEPTION))) {
        return far ? OUTLIVED : ENDED;
    }
    if (is_superseded(trial, at)) {
        return OUTLIVED;
    }
    const struct fault *report = report_after(trial, at);
    int64_t same = lines_after(fault, report, fault->stream);
    int64_t other = lines_after(fault, report, !fault->stream);
    if ((fault->traits & TRAIT_FATAL) && is_borne_out(trial, at)) {
        bool others_print = trial->launched && fault->origin.rank == NO_RANK && !far;
        if (same > DYING_SAME_STREAM) {
            return far ? OUTLIVED : SUSPECT;
        }
        return other <= DYING_OTHER_STREAM || others_print ? ENDED : SUSPECT;
    }
    /* A parent often says a word about its dead worker, and then exits as that did. */
    bool passed_on = (fault->traits & TRAIT_SIDE) && fault->code == trial->status.code;
    if (far || other > (passed_on ? PASSING_LINES : 0) || same > PASSING_LINES) {
        return OUTLIVED;
    }
    bool telling = (fault->traits & TRAIT_EXCEPTION) || fault->role == FAULT_DEATH ||
                   (report && (fault->traits & TRAIT_FATAL));
    return telling && same + other == 0 && (report || !(fault->traits & TRAIT_SIDE)) ? LAST
                                                                                     : SUSPECT;
}

typedef bool fault_test(const struct trial *trial, const struct fault *fault);

/* The earliest of the last burst; an older one only if that has none. */
static const struct fault *first(const struct trial *trial, enum standing standing,
                                 enum fault_role role, fault_test *test)
{
    const struct fault *older = NULL;
    for (size_t i = 0; i < trial->count; i++) {
        const struct fault *fault = trial->items[i];
        if (trial->standing[i] >= standing && fault->role == role &&
            (!test || test(trial, fault))) {
            if (!faults_is_far(trial->faults, fault)) {
                return fault;
            }
            older = fault;
        }
    }
    return older;
}

static const struct fault *last_of(const struct trial *trial, enum standing standing)
{
    for (size_t i = trial->count; i-- > 0;) {
        const struct fault *fault = trial->items[i];
        if (trial->standing[i] == standing && !root_cause_is_effect(trial->faults, fault) &&
            fault->role != FAULT_EXIT) {
            return fault;
        }
    }
    return NULL;
}

static bool is_no_effect(const struct trial *trial, const struct fault *fault)
{
    return !root_cause_is_effect(trial->faults, fault);
}

/* Whether the process whose end is reported printed no reason for it. */
static bool is_silent(const struct trial *trial, const struct fault *end)
{
    for (size_t i = 0; i < trial->count; i++) {
        const struct fault *said = trial->items[i];
        bool reason = trial->standing[i] >= LAST && !is_report(said) &&
                      (said->role == FAULT_ERROR || said->role == FAULT_TIMEOUT ||
                       said->role == FAULT_LOST_PEER);
        bool may_be_its = said->origin.rank == NO_RANK && said->code == end->code;
        if (reason && (same_rank(said, end) || may_be_its) &&
            (!end->signal || trial->standing[i] == ENDED)) {
            return false;
        }
    }
    return true;
}

/* SIGTERM is how launchers and schedulers end the others, so it proves little. */
static bool is_sudden(const struct trial *trial, const struct fault *death)
{
    return death->signal != SIGTERM && is_no_effect(trial, death) && is_silent(trial, death);
}

static bool is_told_and_sudden(const struct trial *trial, const struct fault *death)
{
    return !(death->traits & TRAIT_DUMP) && is_sudden(trial, death);
}

static const struct fault *dump_of(const struct trial *trial, const struct fault *cause)
{
    int signal = cause->signal ?: cause->code - 128;
    for (size_t i = 0; i < trial->count; i++) {
        const struct fault *dump = trial->items[i];
        if ((dump->traits & TRAIT_DUMP) && dump->signal == signal && trial->standing[i] > SUSPECT &&
            (dump->origin.rank == NO_RANK || same_rank(dump, cause) || dump == cause)) {
            return dump;
        }
    }
    return NULL;
}

/* An uncaught exception can end in a signal: SIGINT is raised again, and a crash with no Python
 * frame left comes from the interpreter's shutdown. */
static bool ends_exception(const struct trial *trial, const struct fault *death,
                           const struct fault *exception)
{
    const struct fault *dump = dump_of(trial, death);
    return exception && (exception->traits & TRAIT_FATAL) &&
           (death->signal == SIGINT ? str_starts(exception->cause, "KeyboardInterrupt")
                                    : dump && !(dump->traits & TRAIT_IN_PYTHON));
}

static const struct fault *choose(const struct trial *trial)
{
    const struct fault *error = first(trial, ENDED, FAULT_ERROR, is_no_effect);
    const struct fault *scheduler = first(trial, ENDED, FAULT_SCHEDULER, NULL);
    if (scheduler && (!error || scheduler->order < error->order)) {
        return scheduler;
    }
    const struct fault *caught = NULL;
    for (size_t i = 0; i < trial->count; i++) {
        const struct fault *fault = trial->items[i];
        if (trial->standing[i] == LAST && fault->role == FAULT_ERROR &&
            is_no_effect(trial, fault) && (!caught || caught->counter == fault->counter)) {
            caught = fault;
        }
    }
    const struct fault *death = first(trial, LAST, FAULT_DEATH, is_told_and_sudden)
                                    ?: first(trial, LAST, FAULT_DEATH, is_sudden);
    if (death) {
        return ends_exception(trial, death, error ?: caught) ? error ?: caught : death;
    }
    return error                                               ?:
           (trial->status.signal ? NULL : caught)              ?:
           first(trial, ENDED, FAULT_EXIT, is_silent)          ?:
           first(trial, LAST, FAULT_TIMEOUT, NULL)             ?:
           first(trial, ENDED, FAULT_DEATH, is_no_effect)      ?:
           first(trial, LAST, FAULT_LOST_PEER, NULL)           ?:
           first(trial, ENDED, FAULT_EXIT, NULL)               ?:
           first(trial, LAST, FAULT_WRAPPER, NULL);
}

/* A launcher's report names the rank of an untagged fault only if each has no rival. */
static const struct fault *report_on(const struct trial *trial, const struct fault *cause)
{
    const struct fault *report = NULL;
    for (size_t i = 0; i < trial->count; i++) {
        const struct fault *other = trial->items[i];
        if (other == cause || trial->standing[i] < LAST) {
            continue;
        }
        bool ranked = other->origin.rank != NO_RANK;
        if (ranked && (other->role == FAULT_EXIT || other->role == FAULT_DEATH) &&
            ((cause->traits & TRAIT_MEMORY) ? other->signal == SIGKILL
                                            : other->code == cause->code)) {
            if (report && !same_rank(report, other)) {
                return NULL;
            }
            report = other;
        } else if (!is_report(other) && other->role != FAULT_AFTERMATH &&
                   !(other->traits & TRAIT_DUMP) && !(cause->traits & TRAIT_MEMORY)) {
            return NULL;
        }
    }
    return report;
}

struct root_cause root_cause_find(const struct faults *faults, struct proc_status status,
                                  const struct error_line *words)
{
    struct trial trial = {faults, faults->list.items, faults->list.len, .status = status,
                          .words = words};
    for (size_t i = 0; i < trial.count; i++) {
        trial.launched |= (trial.items[i]->traits & TRAIT_LAUNCHER) != 0;
    }
    for (size_t i = 0; i < trial.count; i++) {
        enum standing by_form = standing_of(&trial, i);
        enum standing by_work = standing_after_work(&trial, trial.items[i]);
        trial.standing[i] = MIN(by_form, by_work);
    }
    const struct fault *cause = choose(&trial);
    struct root_cause blame = {.cause = cause, .origin = ORIGIN_UNKNOWN};
    if (!cause || cause->role == FAULT_EXIT || cause->role == FAULT_WRAPPER) {
        blame.suspect = last_of(&trial, SUSPECT);
        for (size_t i = 0; i < trial.count; i++) {
            if (trial.standing[i] == SUSPECT &&
                is_followed_by_other_reason(&trial, trial.items[i])) {
                blame.suspect = trial.items[i];
                blame.words_lead = true;
            }
        }
    }
    if (cause) {
        const struct fault *report =
            cause->origin.rank == NO_RANK ? report_on(&trial, cause) : NULL;
        blame.origin = (report ?: cause)->origin;
        blame.dump = dump_of(&trial, cause);
        blame.words_trail = may_be_caught(&trial, cause) && has_whole_message(cause) &&
                            words->text && words->stream == cause->stream &&
                            lines_after(cause, NULL, cause->stream) == 1;
    }
    return blame;
}

const struct fault *root_cause_swallowed(const struct faults *faults, int64_t end_ms)
{
    const struct fault *found = NULL;
    VEC_EACH(item, &faults->list) {
        const struct fault *fault = *item;
        bool crash = (fault->traits & (TRAIT_EXCEPTION | TRAIT_FATAL)) &&
                     fault->role != FAULT_AFTERMATH &&
                     !str_starts(fault->cause, "KeyboardInterrupt");
        bool last =
            !faults_is_far(faults, fault) && !has_stepped_since(fault) &&
            lines_after(fault, NULL, 0) + lines_after(fault, NULL, 1) <= DYING_OTHER_STREAM &&
            end_ms - fault->before.own.time_ms <= MINUTE_MS;
        /* What follows an error is often only a parent's or a peer's word about it. */
        if (crash && last && (!found || fault->role == FAULT_ERROR)) {
            found = fault;
        }
    }
    return found;
}
