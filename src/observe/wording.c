#include "observe/wording.h"

#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/blame.h"
#include "observe/frame.h"

#define ELLIPSIS "..."

enum { LISTED_MAX = 20, LAST_LINES = 10, NAMED_MAX = 8, PLACE_MAX = 100, RANKS_MAX = 4096 };

/* A launcher can take half a minute to end the other ranks. */
#define KILL_RECENT_MS (2 * MINUTE_MS)

/* The reason is DIAGNOSER_PREFIX, the cause, where it happened in brackets, and the notes. */
struct draft {
    const struct wording_facts *facts;
    struct blame blame;
    const struct fault *shown; /* the fault whose text and place are given, or NULL */
    const char *kind;
    struct buf cause;
    struct buf where;
    struct buf notes;
    char *hint;
    json_t *others;
};

static void draft_done(struct draft *draft)
{
    buf_done(&draft->cause);
    buf_done(&draft->where);
    buf_done(&draft->notes);
    free(draft->hint);
    json_decref(draft->others);
}

static void separate(struct buf *list)
{
    buf_add_str(list, list->len > 0 ? ", " : "");
}

static void put_first(struct draft *draft, const char *kind, const char *text)
{
    SCOPED(freep) char *old = buf_take(&draft->cause);
    buf_printf(&draft->cause, "%s: %s", text, old);
    draft->kind = kind;
}

static unsigned traits_of(const struct draft *draft)
{
    return draft->shown ? draft->shown->traits : 0;
}

static const char *host_of(const struct wording_facts *facts, const struct origin *origin)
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

static void add_where(struct buf *out, const struct wording_facts *facts, const json_t *frame,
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

static const char *kind_of(const struct draft *draft)
{
    const struct fault *cause = draft->blame.cause;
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

static void state_cause(struct draft *draft)
{
    const struct fault *cause = draft->blame.cause;
    const struct fault *suspect = draft->blame.suspect;
    const char *program = draft->facts->options->program;
    draft->kind = kind_of(draft);
    draft->shown = cause ?: suspect;
    if (!cause) {
        SCOPED(freep) char *status = proc_status_text(draft->facts->end->status);
        buf_printf(&draft->cause, "%s %s", program, status);
    } else if (cause->role == FAULT_EXIT) {
        buf_printf(&draft->cause, "%s %s", program, cause->cause);
    } else {
        buf_add_str(&draft->cause, cause->cause);
    }
    const struct wording_facts *facts = draft->facts;
    SCOPED(freep)
    char *words =
        cause ? NULL : parting_words(facts->parting, facts->faults, facts->end->status.code);
    const char *said = suspect ? suspect->cause : words;
    if (said && str_eq(draft->kind, "exit")) {
        buf_printf(&draft->cause, " after printing: %s", said);
        draft->shown = suspect;
    } else if (said) {
        buf_printf(&draft->notes, "; before it: %s", said);
    }
    if (draft->shown && draft->shown->context) {
        buf_printf(&draft->notes, "; %s", draft->shown->context);
    }
    draft->hint = xstrdup(cause ? cause->hint : NULL);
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
static void list_silent(const struct wording_facts *facts, struct strv *out)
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

static void note_laggard(struct draft *draft)
{
    const struct fault *behind = NULL;
    int64_t most = 0;
    VEC_EACH(item, &draft->facts->faults->list) {
        const struct fault *fault = *item;
        if (fault->enqueued > 0 && fault->origin.rank != NO_RANK) {
            behind = !behind || fault->enqueued < behind->enqueued ? fault : behind;
            most = MAX(most, fault->enqueued);
        }
    }
    if (behind && behind->enqueued < most) {
        buf_printf(&draft->notes, "; rank %d had started %lld collectives, and others %lld",
                   behind->origin.rank, (long long)behind->enqueued, (long long)most);
    }
}

static void admit_unknown(struct draft *draft)
{
    const struct fault *cause = draft->blame.cause;
    if (!str_eq(draft->kind, "effect")) {
        return;
    }
    if (cause->role == FAULT_TIMEOUT) {
        buf_add_str(&draft->notes, "; the cause of the wait is unknown");
    } else {
        put_first(draft, "effect", "cause unknown, only its effect was seen");
    }
    note_laggard(draft);
    /* A full list may have dropped a rank's complaint. */
    SCOPED(strv_done) struct strv silent = {0};
    if (cause->origin.rank != NO_RANK && draft->facts->faults->list.len < FAULTS_MAX) {
        list_silent(draft->facts, &silent);
    }
    for (size_t i = 0; i < MIN(silent.len, NAMED_MAX); i++) {
        buf_printf(&draft->notes, "%s%s", i ? ", " : "; no such error came from ", silent.items[i]);
    }
    if (silent.len > NAMED_MAX) {
        buf_printf(&draft->notes, " and %zu more", silent.len - NAMED_MAX);
    }
}

static char *memory_text(const json_t *memory)
{
    struct buf text = {0};
    int64_t peak = json_get_int(memory, "PeakBytes", 0);
    int64_t limit = json_get_int(memory, "LimitBytes", 0);
    buf_add_str(&text, "out of memory");
    if (peak > 0 || limit > 0) {
        SCOPED(buf_done) struct buf sizes = {0};
        if (peak > 0) {
            buf_printf(&sizes, "peak %s", units_size(peak).text);
        }
        if (limit > 0) {
            separate(&sizes);
            buf_printf(&sizes, "limit %s", units_size(limit).text);
        }
        buf_printf(&text, " (%s)", buf_str(&sizes));
    }
    return buf_take(&text);
}

/* The counter is the cgroup's, which others may share, so one of ours must have been killed too. */
static void weigh_memory(struct draft *draft)
{
    const json_t *memory = json_object_get(draft->facts->end->evidence, "Memory");
    const struct fault *cause = draft->blame.cause;
    int code = cause && cause->role == FAULT_EXIT ? cause->code : draft->facts->end->status.code;
    bool killed = !cause || cause->role == FAULT_EXIT
                      ? code == 128 + SIGKILL
                      : cause->signal == SIGKILL || cause->role == FAULT_LOST_PEER;
    SCOPED(freep) char *text = memory_text(memory);
    if ((traits_of(draft) & TRAIT_MEMORY) ||
        (memory && killed && json_get_int(memory, "MsAgo", 0) <= KILL_RECENT_MS)) {
        put_first(draft, "memory", text);
    } else if (memory) {
        SCOPED(freep)
        char *line = xasprintf("%s before the end, the kernel killed a process of the cgroup: %s",
                               units_time(json_get_int(memory, "MsAgo", 0)).text, text);
        json_array_append_new(draft->others, json_text(line));
    }
}

static char *volume_text(const json_t *volume)
{
    const char *path = json_get_str(volume, "Path");
    const char *what = json_get_bool(volume, "Shared") ? "" : "the volume of ";
    int64_t used = json_get_int(volume, "Used", 0);
    int64_t size = json_get_int(volume, "Size", 0);
    if (str_eq(json_get_str(volume, "Lacks"), "inodes")) {
        return xasprintf("%s%s ran out of inodes (%lld of %lld used)", what, path, (long long)used,
                         (long long)size);
    }
    return xasprintf("%s%s was full (%s of %s used)", what, path, units_size(used).text,
                     units_size(size).text);
}

static void weigh_volumes(struct draft *draft)
{
    const json_t *evidence = draft->facts->end->evidence;
    const struct fault *cause = draft->blame.cause;
    bool bus_error = cause && cause->signal == SIGBUS;
    bool shared =
        (traits_of(draft) & TRAIT_SHARED) || (bus_error && cause->traits & TRAIT_NO_PLACE);
    bool wrote = (traits_of(draft) & TRAIT_WRITE) || bus_error;
    bool explained = str_eq(draft->kind, "exception") || str_eq(draft->kind, "message");
    bool blamed = false;
    const json_t *volumes = json_object_get(evidence, "Volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        SCOPED(freep) char *text = volume_text(volume);
        if (!blamed && (shared ? json_get_bool(volume, "Shared") : wrote)) {
            put_first(draft, "volume", text);
            blamed = true;
            shared |= json_get_bool(volume, "Shared");
        } else if (explained && !wrote) {
            json_array_append_new(draft->others, json_text(text));
        } else {
            buf_printf(&draft->notes, "; %s", text);
        }
    }
    const json_t *memory = json_object_get(evidence, "SharedMemory");
    bool refused = shared && strstr(buf_str(&draft->cause), "No space left on device");
    if (shared && !blamed && memory) {
        SCOPED(freep)
        char *use = xasprintf("/dev/shm was %s (size %s, highest use seen %s)",
                              refused ? "too small" : "not seen full",
                              units_size(json_get_int(memory, "SizeBytes", 0)).text,
                              units_size(json_get_int(memory, "PeakBytes", 0)).text);
        if (refused) {
            put_first(draft, "volume", use);
        } else {
            buf_printf(&draft->notes, "; %s", use);
        }
    }
    if (shared && (blamed || refused)) {
        str_assign(&draft->hint, "Give the job more shared memory with --shm-size, or use smaller "
                                 "batches or fewer DataLoader workers.");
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

static void tie_hyperparameters(struct draft *draft)
{
    if (!(traits_of(draft) & TRAIT_USAGE)) {
        return;
    }
    const char *error = draft->shown->cause;
    bool stray_value = strstr(error, "arguments: True") || strstr(error, "arguments: False") ||
                       strstr(error, "arguments: true") || strstr(error, "arguments: false");
    size_t named = 0;
    for (char *const *name = draft->facts->options->hyperparameters; *name; name++) {
        bool flag = stray_value && names_option(buf_str(&draft->shown->text), *name, "]");
        if ((flag || names_option(error, *name, " :,/")) && named++ < 3) {
            separate(&draft->where);
            buf_printf(&draft->where, "hyperparameter %s", *name);
        }
        if (flag && !draft->hint) {
            draft->hint = xasprintf("A hyperparameter always comes with a value, but the script's "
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

static void replace_cause(struct draft *draft, const char *kind, const char *text)
{
    buf_set_len(&draft->cause, 0);
    buf_set_len(&draft->where, 0);
    buf_set_len(&draft->notes, 0);
    buf_add_str(&draft->cause, text);
    draft->kind = kind;
}

static char *on_one_line(const struct buf *text)
{
    struct buf out = {0};
    utf8_repair(&out, buf_str(text), text->len);
    for (size_t i = 0; i < out.len; i++) {
        if ((unsigned char)out.data[i] < ' ' || out.data[i] == '\x7f') {
            out.data[i] = ' ';
        }
    }
    return buf_take(&out);
}

static json_t *cut_text(const struct buf *text, size_t characters)
{
    SCOPED(buf_done) struct buf whole = {0};
    utf8_repair(&whole, buf_str(text), text->len);
    if (utf8_count(buf_str(&whole)) > characters) {
        buf_set_len(&whole, utf8_prefix(whole.data, characters - strlen(ELLIPSIS)));
        buf_add_str(&whole, ELLIPSIS);
    }
    return json_text(buf_str(&whole));
}

/* A cause that would push the place out of the lead is broken off, and goes on after the place. */
static json_t *compose(const struct draft *draft)
{
    SCOPED(freep) char *cause = on_one_line(&draft->cause);
    SCOPED(freep) char *where = on_one_line(&draft->where);
    SCOPED(freep) char *notes = on_one_line(&draft->notes);
    size_t taken =
        strlen(DIAGNOSER_PREFIX) + MIN(utf8_count(where), DIAGNOSER_LEAD_MAX * 3 / 4) + 3;
    size_t len = strlen(cause);
    if (*where && utf8_count(cause) > DIAGNOSER_LEAD_MAX - taken) {
        len = utf8_prefix(cause, DIAGNOSER_LEAD_MAX - taken - strlen(ELLIPSIS));
        const char *space = memrchr(cause, ' ', len + 1);
        len = space && (size_t)(space - cause) > len * 3 / 4 ? (size_t)(space - cause) : len;
    }
    SCOPED(buf_done) struct buf reason = {0};
    buf_printf(&reason, DIAGNOSER_PREFIX "%.*s%s", (int)len, cause, cause[len] ? ELLIPSIS : "");
    if (*where) {
        buf_printf(&reason, " (%s)", where);
    }
    if (cause[len]) {
        buf_printf(&reason, " " ELLIPSIS "%s", str_trim(cause + len));
    }
    buf_add_str(&reason, notes);
    return cut_text(&reason, DIAGNOSER_REASON_MAX);
}

static void list_faults(const struct draft *draft, json_t *effects)
{
    const struct faults *faults = draft->facts->faults;
    for (size_t i = 0; i < faults->list.len; i++) {
        const struct fault *fault = faults->list.items[i];
        bool effect = blame_is_effect(faults, fault) || fault->role == FAULT_EXIT;
        bool same_death = draft->shown && fault->signal && fault->signal == draft->shown->signal &&
                          fault->origin.rank == NO_RANK;
        json_t *list = effect ? effects : draft->others;
        if (fault == draft->shown || fault == draft->blame.cause || fault == draft->blame.dump ||
            same_death || (effect && json_array_size(list) >= LISTED_MAX)) {
            continue;
        }
        SCOPED(buf_done) struct buf line = {0};
        SCOPED(buf_done) struct buf where = {0};
        add_where(&where, draft->facts, fault->frame, &fault->origin, fault->process);
        buf_add(&line, fault->cause, utf8_prefix(fault->cause, DIAGNOSER_LEAD_MAX));
        if (where.len > 0) {
            buf_printf(&line, " (%s)", where.data);
        }
        json_array_append_new(list, json_text(buf_str(&line)));
        if (json_array_size(list) > LISTED_MAX) {
            json_array_remove(list, 0);
        }
    }
}

static void set_text(const struct draft *draft, json_t *diagnosis)
{
    SCOPED(buf_done) struct buf text = {0};
    if (draft->shown && draft->shown != draft->blame.dump) {
        buf_add_str(&text, buf_str(&draft->shown->text));
    }
    if (draft->blame.dump) {
        buf_add_str(&text, buf_str(&draft->blame.dump->text));
    }
    SCOPED(strv_done) struct strv lines = {0};
    if (!draft->shown) {
        parting_lines(draft->facts->parting, 1, &lines);
    }
    for (size_t i = MAX(lines.len, LAST_LINES) - LAST_LINES; i < lines.len; i++) {
        buf_printf(&text, "%s\n", lines.items[i]);
    }
    json_set_str(diagnosis, "Traceback", text.len > 0 ? text.data : NULL);
}

static void locate(struct draft *draft, json_t *diagnosis)
{
    const struct blame *blame = &draft->blame;
    const struct fault *shown = draft->shown;
    json_t *frame = shown && shown->frame ? shown->frame : blame->dump ? blame->dump->frame : NULL;
    const struct origin *origin = shown && shown != blame->cause ? &shown->origin : &blame->origin;
    origin = origin->rank == NO_RANK ? &blame->origin : origin;
    add_where(&draft->where, draft->facts, frame, origin,
              blame->cause ? blame->cause->process : NO_RANK);
    json_object_update(diagnosis, frame);
    if (origin->rank != NO_RANK) {
        json_set_int(diagnosis, "Rank", origin->rank);
    }
    json_set_str(diagnosis, "Host", host_of(draft->facts, origin));
}

json_t *wording_diagnosis(const struct wording_facts *facts)
{
    const struct diagnoser_end *end = facts->end;
    SCOPED(draft_done)
    struct draft draft = {facts, blame_assign(facts->faults, end->status), .others = json_array()};
    json_t *diagnosis = json_object();
    state_cause(&draft);
    locate(&draft, diagnosis);
    tie_hyperparameters(&draft);
    if (end->failed_step) {
        replace_cause(&draft, "message", end->failed_step);
    }
    weigh_memory(&draft);
    weigh_volumes(&draft);
    admit_unknown(&draft);

    SCOPED(freep) char *file = xstrdup(end->failure_file ?: "");
    const char *written = str_trim(file);
    bool from_script = !is_generic(written);
    if (from_script) {
        SCOPED(buf_done) struct buf reason = {0};
        buf_printf(&reason, "%s%s", str_starts(written, DIAGNOSER_PREFIX) ? "" : DIAGNOSER_PREFIX,
                   written);
        replace_cause(&draft, "failure-file", written);
        json_object_set_new(diagnosis, "Reason", cut_text(&reason, DIAGNOSER_REASON_MAX));
    } else {
        json_object_set_new(diagnosis, "Reason", compose(&draft));
    }
    json_t *effects = json_array();
    list_faults(&draft, effects);
    set_text(&draft, diagnosis);
    json_set_str(diagnosis, "Hint", draft.hint);
    json_object_update_new(diagnosis,
                           json_pack("{ss so so sO so* sb}", "Kind", draft.kind, "Cause",
                                     cut_text(&draft.cause, FAULT_CAUSE_MAX_BYTES), "Effects",
                                     effects, "Others", draft.others, "Evidence",
                                     json_deep_copy(end->evidence), "FromScript", from_script));
    return diagnosis;
}
