#include "observe/stall/output_progress.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "observe/stall/line_digest.h"

enum {
    COUNTER_RECORDS = 16, /* a number that goes up and down at random hardly ever sets so many */
    COUNTING_LINES = 16,  /* from then on, the job is known to count its steps */
    CLOCK_SLACK_MS = 2000,
};

static struct line_digest digest_of(struct output_progress_stream *stream, int64_t wall_ms)
{
    struct line_digest digest;
    stream->line[stream->len] = '\0';
    line_digest_take(stream->line, stream->len, stream->earlier, wall_ms, &digest);
    return digest;
}

static bool add_if_new(struct output_progress_recent *recent, uint64_t hash)
{
    for (size_t i = 0; i < OUTPUT_PROGRESS_RECENT_LINES; i++) {
        if (recent->hashes[i] == hash) {
            return false;
        }
    }
    recent->hashes[recent->count++ % OUTPUT_PROGRESS_RECENT_LINES] = hash;
    return true;
}

/* Returns the line's kind, or else the one that has not been seen for longest. */
static struct output_progress_kind *find_kind(struct output_progress *progress, uint64_t hash)
{
    struct output_progress_kind *oldest = progress->kinds;
    for (size_t i = 0; i < OUTPUT_PROGRESS_KINDS; i++) {
        struct output_progress_kind *kind = &progress->kinds[i];
        if (kind->hash == hash) {
            return kind;
        }
        oldest = kind->seen < oldest->seen ? kind : oldest;
    }
    return oldest;
}

/* Whether the number has kept time, in seconds or milliseconds, since it was last found not to. */
static bool keeps_time(const struct output_progress *progress, struct output_progress_field *field,
                       double value, int64_t wall_ms)
{
    double passed_ms = (double)(wall_ms - field->origin_ms);
    double gain = value - field->origin;
    double slack_ms = (double)progress->lateness_ms + MIN(passed_ms / 4, CLOCK_SLACK_MS);
    bool keeps = value - field->last != 1 &&
                 MIN(fabs(gain * SECOND_MS - passed_ms), fabs(gain - passed_ms)) <= slack_ms;
    if (!keeps) {
        field->origin = value;
        field->origin_ms = wall_ms;
    }
    return keeps;
}

/* Whether the number has moved as a counter does. A counter may start over, as at each epoch. */
static bool counts(struct output_progress_field *field, const struct line_number *number)
{
    bool rises = number->value > field->last;
    field->rose |= rises;
    field->fell |= !rises;
    if (number->value > field->highest) {
        field->highest = number->value;
        field->records = MIN(field->records + 1, COUNTER_RECORDS);
    }
    bool steps = number->is_part && number->value - field->last == 1;
    return rises ? !field->fell || field->records == COUNTER_RECORDS || steps : !field->rose;
}

/* What has changed since the last line of the same kind. */
struct change {
    bool training;
    bool counter;
    bool reading; /* a number of which nothing is known */
    bool any;
};

static struct change compare(const struct output_progress *progress,
                             struct output_progress_kind *kind, const struct line_digest *digest,
                             int64_t wall_ms)
{
    struct change change = {0};
    for (size_t i = 0; i < digest->count; i++) {
        const struct line_number *number = &digest->numbers[i];
        struct output_progress_field *field = &kind->fields[i];
        if (number->value == field->last) {
            continue;
        }
        change.any = true;
        change.training |= number->subject == LINE_SUBJECT_TRAINING;
        if (number->subject == LINE_SUBJECT_UNKNOWN &&
            !keeps_time(progress, field, number->value, wall_ms)) {
            *(counts(field, number) ? &change.counter : &change.reading) = true;
        }
        field->last = number->value;
    }
    return change;
}

static void begin_kind(struct output_progress_kind *kind, const struct line_digest *digest,
                       int64_t wall_ms)
{
    *kind = (struct output_progress_kind){.hash = digest->kind, .training = digest->training};
    for (size_t i = 0; i < digest->count; i++) {
        double value = digest->numbers[i].value;
        kind->fields[i] = (struct output_progress_field){value, value, value, .origin_ms = wall_ms};
    }
}

/* A spinner turns, a bar's clock runs and a warning recurs whatever the job does. */
static enum output_grade grade_of_copy(const struct line_digest *digest, bool redrawn)
{
    bool idle = redrawn || digest->timed_bar || digest->waits || digest->complains;
    return idle ? OUTPUT_NOTHING : OUTPUT_REPEAT;
}

static enum output_grade grade_of(struct output_progress *progress,
                                  const struct line_digest *digest, bool redrawn, bool is_new,
                                  int64_t wall_ms)
{
    struct output_progress_kind *kind = find_kind(progress, digest->kind);
    bool is_known = kind->hash == digest->kind;
    if (!is_known) {
        begin_kind(kind, digest, wall_ms);
    }
    kind->seen = ++progress->lines;
    struct change change = compare(progress, kind, digest, wall_ms);
    change.training &= TAKE_AND_SET(kind->training, digest->training) != digest->training;
    progress->counting_lines += change.training || change.counter;
    if (change.training && add_if_new(&progress->trainings, digest->training)) {
        return OUTPUT_TRAINING;
    }
    if (digest->waits && is_known) {
        return is_new ? OUTPUT_RETRY : OUTPUT_NOTHING;
    }
    bool bar_moved = digest->timed_bar ? change.any : redrawn && change.reading;
    bool only_has_readings = progress->counting_lines < COUNTING_LINES;
    if (change.training || change.counter || bar_moved || (is_new && !change.any) ||
        (change.reading && is_new && only_has_readings)) {
        return OUTPUT_NEWS;
    }
    return is_new ? OUTPUT_REPEAT : grade_of_copy(digest, redrawn);
}

static void judge(struct output_progress *progress, struct output_progress_stream *stream,
                  bool redrawn, int64_t wall_ms)
{
    if (stream->len == 0 || stream->ignored || (stream->judged && !redrawn)) {
        return;
    }
    struct line_digest digest = digest_of(stream, wall_ms);
    stream->judged = true;
    stream->ignored = str_starts(stream->line, "spotter: ");
    if (!stream->ignored) {
        bool is_new = add_if_new(&progress->texts, digest.text);
        enum output_grade grade = grade_of(progress, &digest, redrawn, is_new, wall_ms);
        stream->if_repeated = grade_of_copy(&digest, redrawn);
        progress->counts[grade]++;
        progress->found |= grade >= OUTPUT_NEWS || (is_new && grade == OUTPUT_REPEAT);
    }
}

static void begin_line(struct output_progress_stream *stream, bool redrawn, bool ignored)
{
    bool plain = !stream->earlier && !stream->ignored && !stream->redrawn && !redrawn && !ignored;
    stream->last_len = plain ? stream->len : 0;
    stream->len = 0;
    stream->earlier = 0;
    stream->redrawn = redrawn;
    stream->ignored = ignored;
}

static bool ends_line(char c)
{
    return c == '\n' || c == '\r' || c == '\b';
}

/* A flood of one warning spends no budget, so it needs a short cut of its own. */
static bool repeats_last_line(const struct output_progress_stream *stream, const char *data,
                              size_t len)
{
    size_t last = stream->last_len;
    return stream->len == 0 && last > 0 && last < len && data[last] == '\n' &&
           memcmp(data, stream->line, last) == 0;
}

void output_progress_add(struct output_progress *progress, int fd, const char *data, size_t len,
                         int64_t wall_ms)
{
    struct output_progress_stream *stream = &progress->streams[fd == 2];
    for (size_t i = 0; i < len; i++) {
        if (progress->found && ++progress->spent_bytes > OUTPUT_PROGRESS_BUDGET_BYTES) {
            stream->len = 0;
            begin_line(stream, false, !ends_line(data[len - 1]));
            return;
        }
        if (repeats_last_line(stream, data + i, len - i)) {
            i += stream->last_len;
            progress->spent_bytes += progress->found ? stream->last_len : 0;
            progress->counts[stream->if_repeated]++;
            continue;
        }
        if (ends_line(data[i])) {
            bool returns = data[i] != '\n' && (i + 1 == len || data[i + 1] != '\n');
            judge(progress, stream, stream->redrawn || returns, wall_ms);
            begin_line(stream, returns, false);
            continue;
        }
        if (stream->len == OUTPUT_PROGRESS_LINE_BYTES) {
            stream->earlier = digest_of(stream, wall_ms).text;
            stream->len = 0;
        }
        stream->line[stream->len++] = data[i];
        stream->judged = false;
    }
}

void output_progress_forget(struct output_progress *progress, size_t kept)
{
    struct output_progress_recent *texts = &progress->texts;
    for (size_t i = 0; i + kept < OUTPUT_PROGRESS_RECENT_LINES; i++) {
        texts->hashes[(texts->count + i) % OUTPUT_PROGRESS_RECENT_LINES] = 0;
    }
}

bool output_progress_take(struct output_progress *progress, int64_t wall_ms)
{
    for (size_t i = 0; i < ARRAY_LEN(progress->streams); i++) {
        judge(progress, &progress->streams[i], progress->streams[i].redrawn, wall_ms);
    }
    progress->spent_bytes = 0;
    return TAKE_AND_SET(progress->found, false);
}
