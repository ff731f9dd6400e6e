#include "observe/failure/error_line.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "observe/failure/log_record.h"
#include "observe/failure/work_signs.h"

#define DIGITS "0123456789"

enum {
    LINES_AFTER_MAX = 4,   /* ordinary ones, between an error's report and the end */
    LINES_BETWEEN_MAX = 2, /* ordinary ones, between two lines of one report */
    JOINED_MAX = 3,
    LABEL_WITHIN_BYTES = 120,
};

#define HAS_ANY(find, line, ...) has_any(find, line, (const char *const[]){__VA_ARGS__, NULL})

static bool has_any(char *(*find)(const char *, const char *), const char *line,
                    const char *const *words)
{
    while (*words && !find(line, *words)) {
        words++;
    }
    return *words;
}

void error_line_done(struct error_line *line)
{
    free(line->text);
}

/* Native code logs as "F0304 10:31:07.673615 5759 sampler.cpp:250] ..." or as "F x.cc:250] ...".
 * Returns the level's letter, or 0. `ret_place` is where the file's name starts. */
static char native_level(const char *line, const char **ret_place)
{
    const char *level = line + strspn(line, ": ");
    if (!*level || !strchr("IWEF", *level) || (level[1] != ' ' && strspn(level + 1, DIGITS) < 4)) {
        return 0;
    }
    const char *place = level + 1 + strspn(level + 1, DIGITS " :.");
    const char *end = strchrnul(place, ' ');
    if (end - place < 4 || end[-1] != ']' || !isdigit((unsigned char)end[-2])) {
        return 0;
    }
    *ret_place = place;
    return *level;
}

static bool is_indented(const char *line)
{
    return *line == ' ' || *line == '\t';
}

static bool is_detail(const char *line)
{
    bool numbered_frame = *line == '#' && isdigit((unsigned char)line[1]);
    return is_indented(line) || numbered_frame || str_starts(line, "at ") ||
           !line[strspn(line, "-=*^~{}[]()|+_ ")] || strcasestr(line, "stack trace:");
}

static bool is_chatter(const char *line)
{
    const char *place;
    return HAS_ANY(strstr, line, "INFO", "DEBUG") || native_level(line, &place) == 'I';
}

static bool is_warning(const char *line)
{
    const char *place;
    return strcasestr(line, "warning") || strstr(line, "WARN") || native_level(line, &place) == 'W';
}

static bool is_message(const char *line)
{
    return log_record_level(line) != LOG_RECORD_HARMLESS && !is_detail(line) &&
           !strstr(line, "%|") && !is_chatter(line) && !is_warning(line);
}

/* As in "error": null, or error=None. */
static bool is_empty_field(const char *after)
{
    static const char *const values[] = {"null",  "None", "nil", "<nil>", "false",
                                         "False", "[]",   "{}",  "\"\"",  "''"};
    const char *value = str_after(after, "\":") ?: str_after(after, "':") ?: str_after(after, "=");
    for (size_t i = 0; value && i < ARRAY_LEN(values); i++) {
        const char *rest = str_after(value + strspn(value, " "), values[i]);
        if (rest && strchr(" ,})", *rest)) {
            return true;
        }
    }
    return false;
}

/* As in "val_error=0.12", "error rate: 3%" or "failed: 0". */
static bool is_measure(const char *after)
{
    after += *after == 's';
    if (is_empty_field(after)) {
        return true;
    }
    after += strspn(after, "\"'");
    after += strspn(after, " :=_");
    after = str_after(after, "rate") ?: after;
    after += strspn(after, " :=");
    return isdigit((unsigned char)*after) && strchr(" ,%|}", after[strspn(after, DIGITS ".e-")]);
}

/* As in "Error on the test set: 3%". */
static bool has_score(const char *line)
{
    const char *sign = strpbrk(line, ":=");
    return sign && is_measure(sign);
}

/* Whether `word` is used as a label: in capitals, before a colon, or as the end of a type's name.
 * At the end of a phrase, as in "Test Error:", it may as well name a score. */
static bool has_label(const char *line, const char *word)
{
    size_t len = strlen(word);
    for (const char *at = line; (at = strcasestr(at, word)) && at - line < LABEL_WITHIN_BYTES;
         at += len) {
        const char *after = at + len;
        bool joined = at > line && (isalnum((unsigned char)at[-1]) || at[-1] == '_');
        bool in_phrase = at - line > 1 && at[-1] == ' ' && isalpha((unsigned char)at[-2]);
        bool capital = isupper((unsigned char)*at);
        if (isalnum((unsigned char)*after) || *after == '_' || is_measure(after)) {
            continue;
        }
        if (joined ? capital && at[-1] != '_' && strchr(":( ", *after)
                   : isupper((unsigned char)at[1]) ||
                         (*after && strchr(":[]\"", *after) && !in_phrase) ||
                         (at == line && capital && !has_score(line))) {
            return true;
        }
    }
    return false;
}

/* Some interpreters put the type last: "train.rb:1: no such rate (ArgumentError)". */
static bool ends_in_type(const char *line)
{
    return str_ends(line, "Error)") || str_ends(line, "Exception)");
}

static bool complains(const char *line)
{
    static const char *const words[] = {
        "error",     "failed",       "failure",   "fatal",          "critical",  "exception",
        "cannot",    "can't",        "could not", "couldn't",       "unable to", "no such",
        "denied",    "not found",    "not set",   "does not exist", "invalid",   "unbound",
        "missing",   "undefined",    "refused",   "not defined",    "illegal",   "unexpected",
        "timed out", "unrecognized", "no space",  "out of memory",  "corrupt",   "unsupported",
        "must be",   "out of range", "mismatch",  "out of bounds",  "diverged",  "never defined",
    };
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        const char *word = strcasestr(line, words[i]);
        if (word && !is_measure(word + strlen(words[i]))) {
            return true;
        }
    }
    return false;
}

static bool only_gives_up(const char *line)
{
    return HAS_ANY(strcasestr, line, "exit status", "exit code", "exited with", "non-zero",
                   "giving up", "execution halted", "not recoverable", "previous error", "] Error ",
                   "see above", "for more information", "for more details", "complete log") ||
           (HAS_ANY(strcasestr, line, "aborting", "exiting") && strlen(line) < 32);
}

/* As in "train.lua:2: ..." or "... at train.pl line 2." */
static bool points_to_code(const char *line)
{
    for (const char *at = line; (at = strchr(at, ':')); at++) {
        size_t digits = strspn(at + 1, DIGITS);
        if (at > line && isalpha((unsigned char)at[-1]) && digits > 0 && at[1 + digits] == ':') {
            return true;
        }
    }
    return strstr(line, " at ") && strstr(line, " line ");
}

static bool is_cause(const char *line)
{
    return strncasecmp(line, "Caused by", strlen("Caused by")) == 0 && strchr(line, ':');
}

static enum error_line_grade grade_of(const char *line)
{
    const char *place;
    char level = native_level(line, &place);
    if (is_detail(line) || strstr(line, "%|")) {
        return ERROR_LINE_NONE;
    }
    switch (log_record_level(line)) {
    case LOG_RECORD_HARMLESS:
        return ERROR_LINE_NONE;
    case LOG_RECORD_ERROR:
        return only_gives_up(line) && strlen(line) < LABEL_WITHIN_BYTES ? ERROR_LINE_WEAK
                                                                        : ERROR_LINE_LABELLED;
    case LOG_RECORD_FATAL:
        return ERROR_LINE_FATAL;
    case LOG_RECORD_NONE:
        break;
    }
    if (level == 'F' || HAS_ANY(strcasestr, line, "check failed", "panicked at") ||
        (strcasestr(line, "assertion") && strstr(line, "failed"))) {
        return ERROR_LINE_FATAL;
    }
    if (only_gives_up(line) && strlen(line) < LABEL_WITHIN_BYTES) {
        return complains(line) ? ERROR_LINE_WEAK : ERROR_LINE_NONE;
    }
    const char *warning = strcasestr(line, "warn");
    if (is_warning(line) && (!warning || warning < (strcasestr(line, "error") ?: warning + 1))) {
        return ERROR_LINE_NONE;
    }
    if (is_chatter(line)) {
        return complains(line) ? ERROR_LINE_WEAK : ERROR_LINE_NONE;
    }
    if (has_label(line, "fatal") || has_label(line, "panic") || strstr(line, "fatal error")) {
        return ERROR_LINE_FATAL;
    }
    if (has_label(line, "error") || has_label(line, "exception") || has_label(line, "critical") ||
        is_cause(line) || ends_in_type(line)) {
        return ERROR_LINE_LABELLED;
    }
    if (level == 'E' || (strchr(line, ' ') && complains(line))) {
        return work_signs_is_recovery(line) ? ERROR_LINE_WEAK : ERROR_LINE_COMPLAINT;
    }
    return points_to_code(line) ? ERROR_LINE_WEAK : ERROR_LINE_NONE;
}

static const char *line_at(const struct strv *lines, size_t at)
{
    return at < lines->len ? lines->items[at] : "";
}

/* A line with carets below it is source code, whatever words it has. */
static bool is_underlined(const struct strv *lines, size_t at)
{
    const char *below = line_at(lines, at + 1);
    return strchr(below, '^') && !below[strspn(below, " \t^~")];
}

static bool is_frame(const char *line)
{
    return is_indented(line) && str_starts(line + strspn(line, " \t"), "at ");
}

/* As in "UnhandledPromiseRejection: ...". */
static bool starts_with_type(const char *line)
{
    return isupper((unsigned char)*line) && line[strcspn(line, ": ")] == ':';
}

/* Some lines are surer for where they stand: above a stack, or last and with a place in the code.
 */
static enum error_line_grade grade_at(const struct strv *lines, size_t at)
{
    const char *line = lines->items[at];
    enum error_line_grade grade = grade_of(line);
    if (grade >= ERROR_LINE_LABELLED || !is_message(line) || only_gives_up(line)) {
        return grade;
    }
    if (starts_with_type(line) && is_frame(line_at(lines, at + 1))) {
        return ERROR_LINE_LABELLED;
    }
    return at + 1 == lines->len && points_to_code(line) ? ERROR_LINE_COMPLAINT : grade;
}

static bool is_vague(const char *text)
{
    const char *failed = strcasestr(text, "failed");
    const char *rest = failed ? failed + strlen("failed") : NULL;
    return only_gives_up(text) || strchr(text, ' ') == strrchr(text, ' ') ||
           (rest && !rest[strspn(rest, " .!=*")]);
}

/* A line that ends in a colon, or is only a label, is finished by the next. */
static void add_statement(struct buf *out, const struct strv *lines, size_t at)
{
    SCOPED(freep) char *record = log_record_text(lines->items[at]);
    const char *line = record ?: lines->items[at];
    native_level(line, &line);
    /* A C++ function's signature can push the check itself far out of sight. */
    const char *check = strstr(line, ": Assertion ");
    const char *place_end = strstr(line, ": ");
    if (check && check - line > LABEL_WITHIN_BYTES) {
        buf_add(out, line, (size_t)(place_end - line));
        line = check;
    }
    bool bare = !record && !line[strcspn(line, " :(")];
    buf_add_str(out, is_cause(line) ? strchr(line, ':') + 1 : line);
    buf_add_str(out, bare && at + 1 < lines->len && !is_detail(lines->items[at + 1]) ? ":" : "");
    for (size_t next = at + 1; next < lines->len && next <= at + JOINED_MAX; next++) {
        if (out->len > 0 && !str_ends(out->data, ":")) {
            break;
        }
        buf_printf(out, " %s", lines->items[next] + strspn(lines->items[next], " \t"));
    }
}

/* Reads backwards through the last report. Of its surest lines the first states the error, unless
 * a later one gives that error's cause. */
struct error_line error_line_find(const struct strv *lines)
{
    struct error_line found = {0};
    size_t best = 0;
    size_t cause = 0;
    size_t ordinary = 0;
    bool has_stack = false;     /* The best line does. */
    bool is_dying_word = false; /* The best line is the last, and has only its place to show. */
    for (size_t at = lines->len; at-- > 0;) {
        const char *line = lines->items[at];
        /* A report has one stack, so another belongs to an error that the program outlived. */
        if (has_stack && is_frame(line) && !is_cause(lines->items[best])) {
            break;
        }
        bool source = is_underlined(lines, at);
        enum error_line_grade grade = source ? ERROR_LINE_NONE : grade_at(lines, at);
        if (grade == ERROR_LINE_NONE) {
            bool heading = is_indented(line_at(lines, at + 1)) || str_ends(line, ":");
            ordinary += !source && !heading && !is_detail(line);
            if (ordinary > (found.grade > ERROR_LINE_WEAK ? LINES_BETWEEN_MAX : LINES_AFTER_MAX)) {
                break;
            }
            continue;
        }
        /* A labelled line is the start of its report, unless it is one of several in a row. */
        if (found.grade >= ERROR_LINE_LABELLED && !is_cause(lines->items[best]) && ordinary > 0) {
            break;
        }
        if (grade > found.grade ||
            (grade == found.grade && grade > ERROR_LINE_WEAK && !is_dying_word)) {
            has_stack = grade >= ERROR_LINE_LABELLED && is_frame(line_at(lines, at + 1));
            is_dying_word = grade == ERROR_LINE_COMPLAINT && grade > grade_of(line);
            found.lines_after = found.grade > ERROR_LINE_WEAK ? found.lines_after : ordinary;
            found.grade = grade;
            best = at;
        }
        cause = cause ?: is_cause(line) ? at : 0;
        ordinary = grade > ERROR_LINE_WEAK ? 0 : ordinary;
    }
    if (found.grade == ERROR_LINE_NONE) {
        return found;
    }
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(buf_done) struct buf outer = {0};
    add_statement(&text, lines, MAX(cause, best));
    if (cause > best) {
        add_statement(&outer, lines, best);
        buf_printf(&text, "; then %s", str_trim(outer.data));
    }
    found.text = xstrdup(str_trim(text.data));
    found.is_vague = is_vague(found.text);
    return found;
}

struct error_line error_line_last(const struct strv *lines, enum error_line_grade grade)
{
    const char *line = lines->len > 0 ? lines->items[lines->len - 1] : "";
    return is_message(line) ? (struct error_line){grade, xstrdup(line), .is_vague = is_vague(line)}
                            : (struct error_line){0};
}
