/* Most output is never cut into lines: the word search looks for the words that a fault can start
 * with, and only from such a line until the log is ordinary again is every line read. */
#include "observe/failure/diagnoser.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/map.h"
#include "base/str.h"
#include "observe/failure/line_faults.h"
#include "observe/failure/reason_text.h"
#include "observe/failure/traceback.h"
#include "observe/failure/work_signs.h"

/* Of a longer line, the two ends are kept: the start of a message, and the last redraw. */
enum { LINE_END_BYTES = 4096, VOICES_MAX = 1024, RECENT_FORMS = 4 };

/* A logger writes its line and its traceback at once. */
enum { LOGGED_WITHIN_MS = 20 };
static const char *const log_levels[] = {"ERROR:", "ERROR ", "ERROR]", "WARNING", "CRITICAL"};

/* One process, as far as the output tells them apart. The arrays are by stream. */
struct voice {
    struct origin origin;
    struct line_tally tally;
    uint32_t forms[RECENT_FORMS]; /* of its last ordinary lines that had numbers */
    size_t form_count;
    struct buf pieces[2]; /* of a line that mpirun has passed on only in part */
    struct traceback tracebacks[2];
};

struct stream {
    struct buf line; /* the one that has no end yet */
    int64_t alert;   /* how many more ordinary lines to read */
    bool after_log;  /* the line before had one of the log_levels */
    int64_t log_ms;  /* when that came */
};

struct diagnoser {
    struct diagnoser_options options;
    char *program;
    char *host;
    struct strv code_dirs;
    struct strv hyperparameters;

    struct word_search *search; /* for the lines that can start a fault */
    struct word_search *shaped; /* for those that are worth looking up as shapes */
    struct stream streams[2];
    struct buf plain; /* the line being read */
    struct last_output last_output;
    VEC(struct voice *) voices;
    struct map voices_by_name;
    struct line_faults notices;
    struct faults faults;
    int64_t order;
    int64_t now_ms;
    bool concluded;
};

const char *diagnoser_bare(const char *reason)
{
    return str_after(reason, DIAGNOSER_PREFIX) ?: reason;
}

static struct voice *voice_of(struct diagnoser *diagnoser, const struct origin *origin)
{
    char name[sizeof(origin->host) + 32];
    snprintf(name, sizeof(name), "%d %d %s", origin->rank,
             origin->rank == NO_RANK ? origin->lane : NO_RANK, origin->host);
    struct voice *voice = map_get(&diagnoser->voices_by_name, name);
    if (!voice && diagnoser->voices.len == VOICES_MAX) {
        return diagnoser->voices.items[(size_t)MAX(origin->rank, 0) % VOICES_MAX];
    }
    if (!voice) {
        voice = xcalloc(1, sizeof(*voice));
        voice->origin = *origin;
        map_put(&diagnoser->voices_by_name, name, voice);
        VEC_PUSH(&diagnoser->voices, voice);
    }
    return voice;
}

struct diagnoser *diagnoser_new(const struct diagnoser_options *options)
{
    static char *const none[] = {NULL};
    struct diagnoser *diagnoser = xcalloc(1, sizeof(*diagnoser));
    diagnoser->program = xstrdup(options->program ?: "the command");
    diagnoser->host = xstrdup(options->host);
    strv_extend(&diagnoser->code_dirs, options->code_dirs);
    strv_extend(&diagnoser->hyperparameters, options->hyperparameters);
    diagnoser->options = (struct diagnoser_options){
        .program = diagnoser->program,
        .code_dirs = diagnoser->code_dirs.items,
        .hyperparameters = diagnoser->hyperparameters.items ?: none,
        .host = diagnoser->host,
    };
    diagnoser->search = word_search_new();
    diagnoser->shaped = word_search_new();
    known_messages_add_words(diagnoser->search, diagnoser->shaped);
    traceback_add_words(diagnoser->search);
    for (size_t i = 0; i < ARRAY_LEN(log_levels); i++) {
        word_search_add(diagnoser->search, log_levels[i]);
    }
    return diagnoser;
}

void diagnoser_free(struct diagnoser *diagnoser)
{
    if (!diagnoser) {
        return;
    }
    for (int stream = 0; stream < 2; stream++) {
        VEC_EACH(voice, &diagnoser->voices) {
            buf_done(&(*voice)->pieces[stream]);
            fault_free(traceback_finish(&(*voice)->tracebacks[stream], NULL));
        }
        buf_done(&diagnoser->streams[stream].line);
    }
    map_done_with(&diagnoser->voices_by_name, free);
    free(diagnoser->voices.items);
    faults_done(&diagnoser->faults);
    line_faults_done(&diagnoser->notices);
    last_output_done(&diagnoser->last_output);
    buf_done(&diagnoser->plain);
    word_search_free(diagnoser->shaped);
    word_search_free(diagnoser->search);
    strv_done(&diagnoser->hyperparameters);
    strv_done(&diagnoser->code_dirs);
    free(diagnoser->host);
    free(diagnoser->program);
    free(diagnoser);
}

/* Notes that the fault's last line is the present one. */
static void stamp(struct diagnoser *diagnoser, struct fault *fault, const struct voice *voice,
                  int stream)
{
    fault->seen_ms = fault->seen_ms ?: diagnoser->now_ms;
    fault->stream = stream;
    fault->counter = &voice->tally;
    fault->before = (struct line_counts){voice->tally, diagnoser->faults.lines};
    fault->before.own.time_ms = diagnoser->now_ms;
}

static void finish_traceback(struct diagnoser *diagnoser, struct traceback *traceback)
{
    struct fault *fault = traceback_finish(traceback, diagnoser->options.code_dirs);
    if (fault) {
        line_faults_claim(&diagnoser->notices, fault);
        faults_add(&diagnoser->faults, fault);
    }
}

static bool read_traceback(struct diagnoser *diagnoser, struct voice *voice, int stream,
                           const char *line, const struct origin *origin, bool logged)
{
    struct traceback *traceback = &voice->tracebacks[stream];
    if (traceback_is_ended_by(traceback, line)) {
        finish_traceback(diagnoser, traceback);
    }
    if (!traceback_read(traceback, line, diagnoser->options.code_dirs)) {
        return false;
    }
    struct fault *fault = traceback->fault;
    if (fault && !fault->counter) {
        fault->origin = *origin;
        fault->order = diagnoser->order;
        fault->traits |= origin->hooked ? TRAIT_FATAL : logged ? TRAIT_LOGGED : 0;
    }
    if (fault) {
        stamp(diagnoser, fault, voice, stream);
    }
    return true;
}

static bool has_words(const char *line)
{
    while (*line && !isalnum((unsigned char)*line)) {
        line++;
    }
    return *line;
}

static enum line_fault_result read_other(struct diagnoser *diagnoser, struct voice *voice,
                                         int stream, const char *line, const struct origin *origin)
{
    struct traceback *traceback = &voice->tracebacks[stream];
    struct line_fault notice = {line + strspn(line, " \t"), .origin = *origin, diagnoser->order};
    if (word_search_find(diagnoser->shaped, notice.text, strlen(notice.text))) {
        notice.shape = known_messages_of_line(notice.text, &notice.word);
    }
    if (!notice.shape || notice.shape->role == FAULT_REMARK) {
        if (traceback_read_more(traceback, line)) {
            return NOTICE_NOISE;
        }
    }
    if (!notice.shape) {
        line_faults_pass(&diagnoser->notices, line);
        return has_words(line) ? NOTICE_ORDINARY : NOTICE_NOISE;
    }
    if (notice.shape->reading == READ_BUILD_START || notice.shape->reading == READ_BUILD_END) {
        finish_traceback(diagnoser, traceback);
    }
    struct fault *fault = NULL;
    enum line_fault_result result = line_faults_read(&diagnoser->notices, &notice, &fault);
    if (fault) {
        stamp(diagnoser, fault, voice, stream);
        faults_add(&diagnoser->faults, fault);
    }
    return result;
}

static bool has_log_level(const char *line)
{
    for (size_t i = 0; i < ARRAY_LEN(log_levels); i++) {
        if (strstr(line, log_levels[i])) {
            return true;
        }
    }
    return false;
}

/* Whether the line has numbers, and the same letters as one of the last few that had. */
static bool is_step(struct voice *voice, const char *line)
{
    uint32_t form = work_signs_step_form(line);
    if (!form) {
        return false;
    }
    bool known = false;
    for (size_t i = 0; i < RECENT_FORMS; i++) {
        known |= voice->forms[i] == form;
    }
    voice->forms[voice->form_count++ % RECENT_FORMS] = form;
    return known;
}

/* `pipe` is the stream that the line came on, and `stream` the one that it was written to. */
static void read_line(struct diagnoser *diagnoser, struct stream *pipe, int stream,
                      const char *text, struct origin origin)
{
    int64_t drawn = 1;
    for (const char *at = text; (at = strchr(at, '\r')); at++) {
        drawn++;
    }
    const char *line = line_prefix_strip(text, &origin);
    struct voice *voice = voice_of(diagnoser, &origin);
    diagnoser->order++;
    bool logged = TAKE_AND_SET(pipe->after_log, has_log_level(line)) &&
                  diagnoser->now_ms - pipe->log_ms <= LOGGED_WITHIN_MS;
    pipe->log_ms = diagnoser->now_ms;
    enum line_fault_result result = read_traceback(diagnoser, voice, stream, line, &origin, logged)
                                        ? NOTICE_KEPT
                                        : read_other(diagnoser, voice, stream, line, &origin);
    if (result == NOTICE_KEPT) {
        diagnoser->streams[0].alert = diagnoser->streams[1].alert = FAULT_FAR_LINES;
    } else if (result == NOTICE_ORDINARY && pipe->alert > 0) {
        pipe->alert -= drawn;
        voice->tally.lines[stream] += drawn;
        voice->tally.steps += drawn > 2 ? drawn : is_step(voice, line);
        voice->tally.time_ms = diagnoser->now_ms;
        diagnoser->faults.lines += drawn;
    }
}

/* Adds to a line, of which only the two ends are kept. */
static void add_bounded(struct buf *line, const char *data, size_t len)
{
    size_t head = MIN(len, LINE_END_BYTES - MIN(line->len, LINE_END_BYTES));
    size_t rest = MIN(len - head, LINE_END_BYTES);
    buf_add(line, data, head);
    buf_add(line, data + len - rest, rest);
    if (line->len > 2 * LINE_END_BYTES) {
        memmove(line->data + LINE_END_BYTES, line->data + line->len - LINE_END_BYTES,
                LINE_END_BYTES);
        buf_set_len(line, 2 * LINE_END_BYTES);
    }
}

static void read_pieces(struct diagnoser *diagnoser, struct stream *pipe, struct voice *voice,
                        int stream, struct origin origin)
{
    SCOPED(freep) char *line = buf_take(&voice->pieces[stream]);
    for (size_t len = strlen(line); len > 0 && line[len - 1] == ' '; len--) {
        line[len - 1] = '\0';
    }
    read_line(diagnoser, pipe, stream, line, origin);
}

static void end_line(struct diagnoser *diagnoser, int stream)
{
    struct stream *pipe = &diagnoser->streams[stream];
    bool wanted =
        pipe->alert > 0 || word_search_find(diagnoser->search, pipe->line.data, pipe->line.len);
    if (wanted) {
        buf_set_len(&diagnoser->plain, 0);
        line_prefix_add_plain(&diagnoser->plain, pipe->line.data, pipe->line.len);
    }
    pipe->after_log &= wanted;
    buf_set_len(&pipe->line, 0);
    struct line_prefix_tag tag;
    if (wanted && !line_prefix_find_tag(buf_str(&diagnoser->plain), &tag)) {
        read_line(diagnoser, pipe, stream, buf_str(&diagnoser->plain), ORIGIN_UNKNOWN);
        return;
    }
    for (bool more = wanted; more;) {
        struct line_prefix_tag next = {.start = strchr(tag.end, '\0')};
        line_faults_place(&diagnoser->notices, &tag.origin);
        struct voice *voice = voice_of(diagnoser, &tag.origin);
        more = line_prefix_find_tag(tag.end, &next);
        add_bounded(&voice->pieces[tag.is_stderr], tag.end, (size_t)(next.start - tag.end));
        if (!more) {
            read_pieces(diagnoser, pipe, voice, tag.is_stderr, tag.origin);
        }
        tag = next;
    }
}

/* From the start of a line to that of the first which has a word in it, or else of the last. */
static const char *skip_ordinary(const struct word_search *search, const char *start,
                                 const char *end)
{
    const char *word = word_search_find(search, start, (size_t)(end - start)) ?: end;
    const char *newline = memrchr(start, '\n', (size_t)(word - start));
    return newline ? newline + 1 : start;
}

void diagnoser_set_time(struct diagnoser *diagnoser, int64_t wall_ms)
{
    diagnoser->now_ms = wall_ms;
}

void diagnoser_feed(struct diagnoser *diagnoser, int fd, const char *data, size_t len)
{
    int stream = fd == STDERR_FILENO;
    struct stream *pipe = &diagnoser->streams[stream];
    last_output_add(&diagnoser->last_output, stream, data, len, diagnoser->now_ms);
    for (const char *end = data + len; data < end;) {
        if (pipe->alert <= 0 && pipe->line.len == 0) {
            const char *next = skip_ordinary(diagnoser->search, data, end);
            pipe->after_log &= next == data;
            data = next;
        }
        const char *newline = memchr(data, '\n', (size_t)(end - data));
        add_bounded(&pipe->line, data, (size_t)((newline ?: end) - data));
        if (!newline) {
            break;
        }
        end_line(diagnoser, stream);
        data = newline + 1;
    }
}

int diagnoser_finisher(const struct diagnoser *diagnoser)
{
    return diagnoser->notices.has_finisher ? diagnoser->notices.finisher : NO_RANK;
}

static void finish_reading(struct diagnoser *diagnoser, struct proc_status status)
{
    for (int stream = 0; stream < 2; stream++) {
        if (diagnoser->streams[stream].line.len > 0) {
            end_line(diagnoser, stream);
        }
    }
    for (size_t i = 0; i < diagnoser->voices.len; i++) {
        struct voice *voice = diagnoser->voices.items[i];
        for (int stream = 0; stream < 2; stream++) {
            if (voice->pieces[stream].len > 0) {
                read_pieces(diagnoser, &diagnoser->streams[stream], voice, stream, voice->origin);
            }
            finish_traceback(diagnoser, &voice->tracebacks[stream]);
        }
    }
    VEC_EACH(fault, &diagnoser->faults.list) {
        if ((*fault)->if_retried &&
            last_output_shows_retry(&diagnoser->last_output, (*fault)->cause)) {
            fault_set_retried(*fault);
        }
    }
    if (status.signal) {
        struct fault *death = fault_new(FAULT_DEATH, TRAIT_FATAL | TRAIT_STATUS);
        fault_set_death(death, "", status.signal);
        death->order = ++diagnoser->order;
        stamp(diagnoser, death, voice_of(diagnoser, &death->origin), 1);
        faults_add(&diagnoser->faults, death);
    }
}

static json_t *put_into_words(struct diagnoser *diagnoser, const struct diagnoser_end *end,
                              json_t *(*write)(const struct reason_facts *))
{
    if (!TAKE_AND_SET(diagnoser->concluded, true)) {
        finish_reading(diagnoser, end->status);
    }
    SCOPED(freep) struct origin *origins = xcalloc(diagnoser->voices.len + 1, sizeof(*origins));
    for (size_t i = 0; i < diagnoser->voices.len; i++) {
        origins[i] = diagnoser->voices.items[i]->origin;
    }
    return write(&(struct reason_facts){
        .options = &diagnoser->options,
        .end = end,
        .faults = &diagnoser->faults,
        .origins = origins,
        .origin_count = diagnoser->voices.len,
        .last_output = &diagnoser->last_output,
        .finisher = diagnoser_finisher(diagnoser),
        .now_ms = diagnoser->now_ms,
    });
}

json_t *diagnoser_conclude(struct diagnoser *diagnoser, const struct diagnoser_end *end)
{
    return put_into_words(diagnoser, end, reason_text_diagnosis);
}

json_t *diagnoser_notice(struct diagnoser *diagnoser)
{
    return put_into_words(diagnoser, &(struct diagnoser_end){0}, reason_text_notice);
}
