#include "observe/stall/line_digest.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* A loop that retries or monitors looks to the kernel just like a light one that trains, so words
 * must tell. An entry matches the start of a word, or the whole word if it ends in a dot. */
static const char *const waiting_words[] = {
    "retry",       "attempt",     "trying",    "try again",   "waiting", "waited",   "reconnect",
    "refused",     "timed out",   "not ready", "not yet",     "polling", "sleeping", "unreachable",
    "unavailable", "backing off", "heartbeat", "still alive", NULL,
};
static const char *const complaining_words[] = {"warn", "error", "fail", "cannot", NULL};
static const char *const training_words[] = {
    "loss",    "step", "epoch",    "iter", "batch",      "episode", "reward",
    "return.", "acc.", "accuracy", "ppl.", "perplexity", "score",   NULL,
};
static const char *const machine_words[] = {
    "cpu",   "gpu",  "mem.",  "memory", "ram.",    "vram.", "rss.", "temp.",    "temperature",
    "load.", "util", "usage", "uptime", "elapsed", "time.", "eta.", "loadavg.", NULL,
};
static const char *const time_units[] = {"s.",   "ms.",  "sec.",   "secs.", "second", "m.",
                                         "min.", "mins", "minute", "h.",    "hour",   NULL};
static const char *const author_words[] = {"rank.", "worker.", "pid.", NULL};

struct parser {
    struct line_digest *digest;
    uint64_t names;    /* a hash of the words with digits in them, such as a file's name or an id */
    uint64_t author;   /* a hash of the number of the rank or worker that the line is about */
    const char *label; /* the last word, while it may name the next number; or "" */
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

/* A day either way allows for any time zone. */
static bool is_today(const char *date, int64_t wall_ms)
{
    struct tm day = {.tm_year = (int)strtol(date, NULL, 10) - 1900,
                     .tm_mon = (int)strtol(date + strlen("9999-"), NULL, 10) - 1,
                     .tm_mday = (int)strtol(date + strlen("9999-99-"), NULL, 10),
                     .tm_hour = 12};
    return llabs(timegm(&day) * SECOND_MS - wall_ms) < 2 * DAY_MS;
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

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static const char *skip_letters(const char *text)
{
    while (is_letter(*text)) {
        text++;
    }
    return text;
}

static uint64_t mix_all(uint64_t hash, const char *from, const char *to)
{
    for (; from < to; from++) {
        hash = *from == ' ' ? hash : mix(hash, *from);
    }
    return hash;
}

static uint64_t mix_number(uint64_t hash, uint64_t number)
{
    return mix_all(hash, (const char *)&number, (const char *)(&number + 1));
}

static bool is_one_of(const char *text, const char *const *words)
{
    for (; *words; words++) {
        size_t len = **words == (*text | 0x20) ? strcspn(*words, ".") : 0;
        if (len && strncasecmp(text, *words, len) == 0 &&
            !((*words)[len] && is_letter(text[len]))) {
            return true;
        }
    }
    return false;
}

/* Neither "12M" nor the start of "min_loss=3" or "ms/step" is one. */
static bool is_time_unit(const char *text)
{
    return *text >= 'a' && is_one_of(text, time_units) && strspn(skip_letters(text), "_=:/") == 0;
}

/* Returns the end of the number. Its sign and its exponent matter only in that they can change. */
static const char *add_number(struct parser *parser, const char *at)
{
    struct line_digest *digest = parser->digest;
    const char *whole = skip_digits(at);
    const char *end = match(whole, ".9") ? skip_digits(whole + 1) : whole;
    end = match(end, "e-9") || match(end, "e+9") ? skip_digits(end + 2) : end;
    const char *label = parser->label;
    bool is_time = is_time_unit(end + (*end == ' '));
    bool is_of_machine = is_one_of(label, machine_words);
    parser->label = is_of_machine ? label : "";
    if (end == whole && is_one_of(label, author_words)) {
        parser->author = mix_all(mix(parser->author, ','), at, end);
        return end;
    }
    struct line_number number = {.value = strtod(at, NULL), .is_part = match(whole, "/9") != NULL};
    if (is_one_of(label, training_words) && !is_time) {
        number.subject = LINE_SUBJECT_TRAINING;
        digest->training = mix_all(mix(digest->training, ','), at, end);
    } else if (is_of_machine || is_time) {
        number.subject = LINE_SUBJECT_MACHINE;
    }
    if (digest->count < LINE_DIGEST_NUMBERS) {
        digest->numbers[digest->count++] = number;
    } else {
        parser->names = mix_all(parser->names, at, end);
    }
    return end;
}

/* The end of a word that mixes letters and digits, as "shard7" and "9f3a-4c" do, or NULL. A number
 * with units, as in "12MB" or "1m30s", is no such word. */
static const char *skip_name(const char *text)
{
    const char *letters = skip_digits(text);
    const char *end = skip_letters(letters);
    bool is_duration = letters > text && end == letters + 1 && strchr("hm", *letters);
    if (end == letters || !is_digit(*end) || is_duration) {
        return NULL;
    }
    while (is_letter(*end) || is_digit(*end) || *end == '-') {
        end++;
    }
    return end;
}

static const char *add_word(struct parser *parser, const char *at)
{
    struct line_digest *digest = parser->digest;
    const char *end = skip_letters(at);
    digest->kind = mix_all(digest->kind, at, end);
    digest->waits |= is_one_of(at, waiting_words);
    digest->complains |= is_one_of(at, complaining_words);
    parser->label = at;
    return end;
}

/* Returns the end of what it has taken. */
static const char *add_token(struct parser *parser, const char *at, bool follows_number)
{
    const char *name = follows_number ? NULL : skip_date(at) ?: skip_name(at);
    if (name) {
        parser->names = mix_all(parser->names, at, name);
        parser->label = "";
        return name;
    }
    if (is_digit(*at)) {
        return add_number(parser, at);
    }
    if (is_letter(*at)) {
        return add_word(parser, at);
    }
    /* Other alphabets are wording too, but not the symbols from U+2000 on that bars are made of. */
    if (*at == '\xe2' && at[1] && at[2]) {
        return at + 3;
    }
    parser->digest->kind = *at & 0x80 ? mix(parser->digest->kind, *at) : parser->digest->kind;
    return at + 1;
}

static const char *skip_timestamp(const char *text, int64_t wall_ms)
{
    const char *date = skip_date(text);
    if (date) {
        return is_today(text, wall_ms) ? date : NULL;
    }
    return is_digit(*text) ? skip_clock(text) ?: skip_unix_time(text, wall_ms) : NULL;
}

/* Each retry may have an id or an address of its own, so all words with a digit are left out. */
static uint64_t digest_plain_words(const char *line)
{
    uint64_t hash = ~HASH_START;
    for (size_t len; *line; line += len + (line[len] != '\0')) {
        len = strcspn(line, " ");
        hash = strcspn(line, "0123456789") < len ? hash : mix_all(hash, line, line + len);
    }
    return hash;
}

void line_digest_take(const char *line, size_t len, uint64_t earlier, int64_t wall_ms,
                      struct line_digest *ret_digest)
{
    struct line_digest *digest = ret_digest;
    *digest = (struct line_digest){.text = HASH_START ^ earlier, .kind = HASH_START ^ earlier};
    struct parser parser = {.digest = digest, .names = HASH_START, .label = ""};
    for (const char *at = skip_uptime(line) ?: line, *end; at < line + len; at = end) {
        end = skip_bar_times(at);
        digest->timed_bar |= end != NULL;
        end = end ?: skip_timestamp(at, wall_ms);
        if (!end) {
            end = add_token(&parser, at, at > line && is_digit(at[-1]));
            digest->text = mix_all(digest->text, at, end);
        }
    }
    digest->kind = digest->waits
                       ? digest_plain_words(line)
                       : mix_number(mix_number(digest->kind, parser.names), digest->count);
    digest->kind = mix_number(digest->kind, parser.author);
    digest->training = mix_number(digest->training, digest->kind);
}
