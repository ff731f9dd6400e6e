#include "observe/stall/output_progress.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"

#define HASH_START UINT64_C(0xcbf29ce484222325)

struct digest {
    uint64_t text;  /* all but the timestamps */
    uint64_t shape; /* only the letters, which a bar keeps as it advances */
    bool timed_bar;
};

static uint64_t mix(uint64_t hash, char byte)
{
    return (hash ^ (uint8_t)byte) * UINT64_C(0x100000001b3);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_digits(const char *text)
{
    while (is_digit(*text)) {
        text++;
    }
    return text;
}

/* What follows `form` at the start of `text`, or NULL. A 9 stands for any digit. */
static const char *match(const char *text, const char *form)
{
    for (; *form; form++, text++) {
        if (*form == '9' ? !is_digit(*text) : *form != *text) {
            return NULL;
        }
    }
    return text;
}

static const char *skip_fraction(const char *text)
{
    return match(text, ".9") || match(text, ",9") ? skip_digits(text + 1) : text;
}

static const char *skip_date(const char *text)
{
    const char *end = match(text, "9999-99-99") ?: match(text, "9999/99/99");
    const char *time = end && (*end == ' ' || *end == 'T') ? match(end + 1, "99:99") : NULL;
    return time ? skip_fraction(match(time, ":99") ?: time) : end;
}

static const char *skip_clock(const char *text)
{
    const char *end = match(text, "99:99:99") ?: match(text, "9:99:99");
    return end ? skip_fraction(end) : NULL;
}

/* In seconds or milliseconds, and near the present. */
static const char *skip_unix_time(const char *text, int64_t wall_ms)
{
    const char *end = skip_digits(text);
    if (end - text != 10 && end - text != 13) {
        return NULL;
    }
    int64_t ms = strtoll(text, NULL, 10) * (end - text == 10 ? SECOND_MS : 1);
    return llabs(ms - wall_ms) < HOUR_MS ? skip_fraction(end) : NULL;
}

/* "[  12.345678]" */
static const char *skip_uptime(const char *text)
{
    return *text == '[' ? match(skip_digits(text + 1 + strspn(text + 1, " ")), ".999999]") : NULL;
}

/* tqdm's "[00:05<00:45,  2.00it/s", all of which moves with the clock. */
static const char *skip_bar_times(const char *text)
{
    const char *end = *text == '[' ? skip_clock(text + 1) ?: match(text + 1, "99:99") : NULL;
    if (!end || (*end != '<' && *end != ',')) {
        return NULL;
    }
    const char *rate = end + strcspn(end, ",]");
    end = *rate == ',' ? rate + 1 + strcspn(rate + 1, ",]") : rate;
    return memchr(rate, '/', (size_t)(end - rate)) ? end : NULL;
}

static struct digest digest_line(struct output_progress_stream *stream, int64_t wall_ms)
{
    struct digest digest = {HASH_START ^ stream->earlier, HASH_START, false};
    stream->line[stream->len] = '\0';
    const char *end = stream->line + stream->len;
    bool in_number = false;
    for (const char *at = skip_uptime(stream->line) ?: stream->line; at < end;) {
        const char *after = skip_bar_times(at);
        digest.timed_bar |= after != NULL;
        if (is_digit(*at) && !in_number) {
            after = skip_date(at) ?: skip_clock(at) ?: skip_unix_time(at, wall_ms);
        }
        in_number = !after && (is_digit(*at) || (in_number && *at == '.'));
        if (!after && *at != ' ') {
            digest.text = mix(digest.text, *at);
        }
        if (!after && (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z') {
            digest.shape = mix(digest.shape, *at);
        }
        at = after ?: at + 1;
    }
    return digest;
}

static bool is_new_line(struct output_progress *progress, uint64_t text)
{
    for (size_t i = 0; i < OUTPUT_PROGRESS_RECENT_LINES; i++) {
        if (progress->recent[i] == text) {
            return false;
        }
    }
    progress->recent[progress->recent_count++ % OUTPUT_PROGRESS_RECENT_LINES] = text;
    return true;
}

/* Whether a bar that has been drawn before now looks different. */
static bool has_moved(struct output_progress *progress, struct digest digest)
{
    __auto_type bar = &progress->bars[(digest.shape >> 32) % OUTPUT_PROGRESS_BARS];
    bool moved = bar->shape == digest.shape && bar->drawing != digest.text;
    bar->shape = digest.shape;
    bar->drawing = digest.text;
    return moved;
}

/* Whether a word of the line starts with one of `words`, which are in lower case. */
static bool has_word(const char *line, const char *const *words)
{
    for (const char *at = line; *at; at++) {
        bool starts =
            isalpha((unsigned char)*at) && (at == line || !isalpha((unsigned char)at[-1]));
        for (const char *const *word = words; starts && *word; word++) {
            if (**word == (*at | 0x20) && strncasecmp(at, *word, strlen(*word)) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* A loop that retries looks to the kernel just like a light one that trains, so words must tell. */
static bool tells_of_waiting(const char *line)
{
    static const char *const waiting[] = {
        "retry",       "attempt",   "trying",      "try again",   "waiting",
        "waited",      "reconnect", "refused",     "timed out",   "not ready",
        "not yet",     "polling",   "sleeping",    "unreachable", "unavailable",
        "backing off", "heartbeat", "still alive", NULL,
    };
    static const char *const training[] = {"loss",   "step",  "epoch", "iter",
                                           "reward", "score", NULL};
    return has_word(line, waiting) && !has_word(line, training);
}

/* Leaves out each word that has a digit in it, such as a count, an address or an id. */
static uint64_t digest_words(const char *line)
{
    uint64_t hash = ~HASH_START;
    for (size_t len; *line; line += len + (line[len] != '\0')) {
        len = strcspn(line, " ");
        for (size_t i = 0; i < len && strcspn(line, "0123456789") >= len; i++) {
            hash = mix(hash, line[i]);
        }
    }
    return hash;
}

static void judge(struct output_progress *progress, struct output_progress_stream *stream,
                  bool redrawn, int64_t wall_ms)
{
    if (stream->len == 0 || stream->ignored || (stream->judged && !redrawn)) {
        return;
    }
    struct digest digest = digest_line(stream, wall_ms);
    stream->judged = true;
    stream->ignored = str_starts(stream->line, "spotter: ");
    if (!stream->ignored) {
        /* Without a digit it is a spinner, which turns whatever the job does. */
        bool bar = digest.timed_bar || (redrawn && strpbrk(stream->line, "0123456789"));
        bool moved = bar && has_moved(progress, digest);
        bool is_new = is_new_line(progress, digest.text) || moved;
        if (is_new && tells_of_waiting(stream->line) &&
            !is_new_line(progress, digest_words(stream->line))) {
            progress->retries++;
        } else if (is_new) {
            progress->found = true;
            progress->news++;
        }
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
            continue;
        }
        if (ends_line(data[i])) {
            bool returns = data[i] != '\n' && (i + 1 == len || data[i + 1] != '\n');
            judge(progress, stream, stream->redrawn || returns, wall_ms);
            begin_line(stream, returns, false);
            continue;
        }
        if (stream->len == OUTPUT_PROGRESS_LINE_BYTES) {
            stream->earlier = digest_line(stream, wall_ms).text;
            stream->len = 0;
        }
        stream->line[stream->len++] = data[i];
        stream->judged = false;
    }
}

void output_progress_forget(struct output_progress *progress, size_t kept)
{
    for (size_t i = 0; i + kept < OUTPUT_PROGRESS_RECENT_LINES; i++) {
        progress->recent[(progress->recent_count + i) % OUTPUT_PROGRESS_RECENT_LINES] = 0;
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
