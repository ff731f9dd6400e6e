#include "observe/metrics/metric_regex.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/str.h"
#include "base/utf8.h"
#include "observe/metrics/metric_label.h"
#include "observe/metrics/printed_number.h"
#include "observe/text/line_prefix.h"
#include "observe/text/regex.h"
#include "spec/request.h"

#define DEFINITIONS "AlgorithmSpecification.MetricDefinitions"
#define MINUS_SIGN "\xe2\x88\x92"

enum {
    MATCH_LIMIT = 1000000,
    HEAP_LIMIT_KIB = 8192,
    JIT_STACK_BYTES = 1024 * 1024,
    OVERRUNS_A_SECOND = 10, /* after these, a pattern sits out the lines of that second */
    MARGIN_BYTES = 512,     /* A number is followed this far from the start of a capture. */
    QUOTED_CHARACTERS = 60,
    VIEWS = 3,
    SERIES_A_LINE = 16,
};

struct pattern {
    char *name;
    pcre2_code *code;
    pcre2_match_data *match;
    bool is_by_name;       /* its regex is that of metric_label.h */
    char lead;             /* what stood before the last number that it found */
    bool splits_at_commas; /* so a comma between digits is no mark of thousands */
    /* The regex names these characters next to a group, so there they are no part of a number. */
    struct buf before_group;
    struct buf after_group;
    double last_value;
    int64_t overrun_second;
    int overruns;
    bool warned_of_overrun;
    bool warned_of_text;
    bool warned_of_unclear;
};

struct metric_regex {
    VEC(struct pattern) list;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;

    /* The line in hand. */
    struct buf plain;
    struct buf masked;   /* with digits in place of nan and inf; empty if it has neither */
    size_t views[VIEWS]; /* where the line may be taken to start */
    size_t view_count;
    size_t message; /* where it starts without a logger's prefixes */
    int64_t wall_ms;
};

struct span {
    size_t start;
    size_t end;
};

static bool compile(const char *name, const char *regex, pcre2_code **ret_code, struct error *err)
{
    return regex_compile(regex, PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_NEVER_BACKSLASH_C,
                         ret_code, err) ||
           error_wrap(err, "the regex of the metric %s", name);
}

bool metric_regex_check(const char *name, const char *regex, struct error *err)
{
    pcre2_code *code = NULL;
    bool ok = compile(name, regex, &code, err);
    pcre2_code_free(code);
    return ok;
}

bool metric_regex_define(json_t *request, const struct strv *flags, struct error *err)
{
    if (flags->len > 0 && !request_get(request, DEFINITIONS)) {
        request_set(request, DEFINITIONS, json_array());
    }
    json_t *definitions = request_get(request, DEFINITIONS);
    size_t earlier = json_array_size(definitions);
    VEC_EACH(flag, flags) {
        const char *equals = strchr(*flag, '=');
        if (!equals || equals == *flag || !equals[1]) {
            return error_set(err, ERROR_INVALID,
                             "--metric takes NAME=REGEX, as in 'loss=loss: (\\S+)', not '%s'",
                             *flag);
        }
        SCOPED(freep) char *name = xstrndup(*flag, (size_t)(equals - *flag));
        if (!metric_regex_check(name, equals + 1, err)) {
            return false;
        }
        for (size_t i = earlier; i-- > 0;) {
            if (str_eq(json_get_str(json_array_get(definitions, i), "Name"), name)) {
                json_array_remove(definitions, i);
                earlier--;
            }
        }
        json_array_append_new(definitions, json_pack("{so so}", "Name", json_text(name), "Regex",
                                                     json_text(equals + 1)));
    }
    return true;
}

/* As in "(\d+),(\d+)", "\d+,(\d+)" or "(\d+),\d+". */
static bool splits_at_commas(const char *regex)
{
    return strstr(regex, ",(") || strstr(regex, "),\\d") || strstr(regex, "),[0-9");
}

/* Finds the "." of "\.(" and ")\.", the "k" of ")k", and both letters of ")[kM]". */
static void find_neighbours(struct pattern *pattern, const char *regex)
{
    for (const char *at = regex; (at = strpbrk(at, "()")); at++) {
        if (*at == '(') {
            buf_add(&pattern->before_group, at - (at > regex), at > regex);
        } else if (at[1] == '[') {
            buf_add(&pattern->after_group, at + 2, strspn(at + 2, "kKMGTB"));
        } else if (at[1] == '\\') {
            buf_add(&pattern->after_group, at + 2, ispunct((unsigned char)at[2]) != 0);
        } else {
            buf_add(&pattern->after_group, at + 1, at[1] && !strchr(",.", at[1]));
        }
    }
}

struct metric_regex *metric_regex_new(const json_t *definitions)
{
    SCOPED(metric_regex_freep) struct metric_regex *patterns = xcalloc(1, sizeof(*patterns));
    for (size_t i = 0; i < json_array_size(definitions); i++) {
        const json_t *definition = json_array_get(definitions, i);
        const char *name = json_get_str(definition, "Name");
        const char *regex = json_get_str(definition, "Regex") ?: "";
        SCOPED(freep) char *usual = metric_label_regex(name);
        struct pattern pattern = {.is_by_name = str_eq(regex, usual)};
        SCOPED(freep) char *search = pattern.is_by_name ? metric_label_search(name) : NULL;
        struct error err;
        if (!compile(name, search ?: regex, &pattern.code, &err)) {
            log_warning("%s; that metric is not recorded", err.text);
            continue;
        }
        pcre2_jit_compile(pattern.code, PCRE2_JIT_COMPLETE); /* or else it is interpreted */
        pattern.name = xstrdup(name);
        pattern.splits_at_commas = splits_at_commas(regex);
        find_neighbours(&pattern, regex);
        pattern.match = mem_checked(pcre2_match_data_create_from_pattern(pattern.code, NULL));
        VEC_PUSH(&patterns->list, pattern);
    }
    if (patterns->list.len == 0) {
        return NULL;
    }
    patterns->context = mem_checked(pcre2_match_context_create(NULL));
    patterns->stack = pcre2_jit_stack_create(JIT_STACK_BYTES, JIT_STACK_BYTES, NULL);
    pcre2_jit_stack_assign(patterns->context, NULL, patterns->stack);
    pcre2_set_match_limit(patterns->context, MATCH_LIMIT);
    pcre2_set_heap_limit(patterns->context, HEAP_LIMIT_KIB);
    return TAKE(patterns);
}

void metric_regex_free(struct metric_regex *patterns)
{
    if (!patterns) {
        return;
    }
    VEC_EACH(pattern, &patterns->list) {
        pcre2_match_data_free(pattern->match);
        pcre2_code_free(pattern->code);
        free(pattern->name);
        buf_done(&pattern->before_group);
        buf_done(&pattern->after_group);
    }
    free(patterns->list.items);
    pcre2_match_context_free(patterns->context);
    pcre2_jit_stack_free(patterns->stack);
    buf_done(&patterns->plain);
    buf_done(&patterns->masked);
    free(patterns);
}

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* The length of the nan or infinity, with its sign, that starts `text`; 0 if none does. */
static size_t non_finite_len(const char *text)
{
    static const char *const words[] = {"nan", "inf", "infinity"};
    size_t sign = *text == '-' || *text == '+';
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        size_t len = strlen(words[i]);
        if ((text[sign] | ' ') == words[i][0] && strncasecmp(text + sign, words[i], len) == 0 &&
            !is_word_character(text[sign + len])) {
            return sign + len;
        }
    }
    return 0;
}

/* Most definitions ask for digits, and would miss the very line on which a loss blows up. */
static void mask_non_finite(struct metric_regex *patterns)
{
    const char *plain = buf_str(&patterns->plain);
    struct buf *masked = &patterns->masked;
    buf_consume(masked, masked->len);
    for (const char *at = plain; (at = strpbrk(at, "nNiI-+")); at++) {
        size_t len = at > plain && is_word_character(at[-1]) ? 0 : non_finite_len(at);
        if (len > 0) {
            if (masked->len == 0) {
                buf_add_str(masked, plain);
            }
            memset(masked->data + (at - plain), '0', len);
            masked->data[at - plain + 1] = '.';
            at += len - 1;
        }
    }
}

/* People write "-" in a regex, and some libraries print Unicode's minus sign. */
static void replace_minus_signs(struct buf *line)
{
    char *to = strstr(line->data, MINUS_SIGN);
    if (!to) {
        return;
    }
    for (const char *from = to; *from; to++) {
        const char *rest = str_after(from, MINUS_SIGN);
        *to = (char)(rest ? '-' : *from);
        from = rest ?: from + 1;
    }
    buf_set_len(line, (size_t)(to - line->data));
}

static void add_view(struct metric_regex *patterns, const char *start)
{
    size_t offset = (size_t)(start - buf_str(&patterns->plain));
    for (size_t i = 0; i < patterns->view_count; i++) {
        if (patterns->views[i] == offset) {
            return;
        }
    }
    patterns->views[patterns->view_count++] = offset;
}

/* First what the script printed, then that without a logger's prefixes, then all of it.
 * Returns the rank that printed it. */
static int find_views(struct metric_regex *patterns)
{
    const char *line = buf_str(&patterns->plain);
    const char *printed = str_starts(line, "[rank ") ? line_prefix_after(line, "] ") ?: line : line;
    struct origin origin = ORIGIN_UNKNOWN;
    struct line_prefix_tag tag;
    if (*printed == '[' && line_prefix_find_tag(printed, &tag) && tag.start == printed) {
        printed = tag.end;
        origin = tag.origin;
    }
    patterns->view_count = 0;
    add_view(patterns, printed);
    const char *message = line_prefix_strip(origin.relayed ? printed : line, &origin);
    patterns->message = (size_t)(message - line);
    add_view(patterns, message);
    add_view(patterns, line);
    return origin.rank == NO_RANK ? METRIC_NO_RANK : origin.rank;
}

static void note_overrun(struct pattern *pattern)
{
    pattern->overruns++;
    if (!TAKE_AND_SET(pattern->warned_of_overrun, true)) {
        log_warning("the regex of the metric %s takes too many steps on some lines, so lines are "
                    "skipped for it; look for a repeat inside a repeat, such as (.*)*",
                    pattern->name);
    }
}

/* What the first group that took part has captured, or the whole match if there is no group. */
static bool snapshot(const struct metric_regex *patterns, struct pattern *pattern,
                     const struct buf *line, struct span *ret_span)
{
    const size_t *offsets = pcre2_get_ovector_pointer(pattern->match);
    for (size_t i = 0; i < patterns->view_count; i++) {
        size_t from = patterns->views[i];
        int count = pcre2_match(pattern->code, (PCRE2_SPTR)line->data + from, line->len - from, 0,
                                0, pattern->match, patterns->context);
        if (count > 0) {
            size_t group = count > 1;
            while (offsets[2 * group] == PCRE2_UNSET) {
                group++;
            }
            *ret_span = (struct span){from + offsets[2 * group], from + offsets[2 * group + 1]};
            return true;
        }
        if (count != PCRE2_ERROR_NOMATCH) {
            note_overrun(pattern);
            return false;
        }
    }
    return false;
}

enum reading { READING_NONE, READING_UNCLEAR, READING_NUMBER };

static bool is_among(char c, const struct buf *characters)
{
    return c && strchr(buf_str(characters), c);
}

/* Reads the number that the capture starts in. A unit or punctuation may follow it. */
static enum reading read_number(const struct pattern *pattern, const char *line, struct span span,
                                double *ret_value)
{
    span.start += strspn(line + span.start, " \t");
    if (span.start >= span.end) {
        return READING_NONE;
    }
    bool starts_here = span.start > 0 && is_among(line[span.start - 1], &pattern->before_group);
    size_t lead = starts_here ? 0 : MIN(span.start, MARGIN_BYTES);
    size_t captured = MIN(span.end - span.start, MARGIN_BYTES);
    size_t len = is_among(line[span.end], &pattern->after_group)
                     ? captured
                     : strnlen(line + span.start, MARGIN_BYTES);
    char text[2 * MARGIN_BYTES + 1];
    memcpy(text, line + span.start - lead, lead + len);
    text[lead + len] = '\0';
    struct printed_number number;
    if (!printed_number_read(text, text + lead, text + lead + captured, !pattern->splits_at_commas,
                             &number)) {
        return READING_NONE;
    }
    *ret_value = number.value;
    return number.is_clear ? READING_NUMBER : READING_UNCLEAR;
}

static char lead_of(const char *line, size_t start)
{
    while (start > 0 && line[start - 1] == ' ') {
        start--;
    }
    return (char)(start > 0 ? line[start - 1] : '\n');
}

/* Only where a value would stand: a loose regex must not find one in "checking for nan". */
static bool find_masked(const struct metric_regex *patterns, struct pattern *pattern,
                        double *ret_value)
{
    const char *line = patterns->plain.data;
    struct span span;
    if (patterns->masked.len == 0 || !snapshot(patterns, pattern, &patterns->masked, &span)) {
        return false;
    }
    span.start += strspn(line + span.start, " ");
    char lead = lead_of(line, span.start);
    span.end = span.start + non_finite_len(line + span.start);
    return (lead == '=' || lead == ':' || lead == pattern->lead) &&
           read_number(pattern, line, span, ret_value) == READING_NUMBER;
}

static char *quote(const char *text, size_t len)
{
    SCOPED(freep) char *part = xstrndup(text, len);
    SCOPED(freep) char *masked = own_secrets_mask(part);
    masked[utf8_prefix(masked, QUOTED_CHARACTERS)] = '\0';
    return utf8_printable(masked);
}

static void warn_of_text(struct pattern *pattern, const char *line, struct span span)
{
    if (span.end > span.start && !TAKE_AND_SET(pattern->warned_of_text, true)) {
        SCOPED(freep) char *shown = quote(line + span.start, span.end - span.start);
        log_warning("the regex of the metric %s captured '%s', which is no number; put its first "
                    "pair of parentheses around the number alone",
                    pattern->name, shown);
    }
}

static void warn_of_unclear(struct pattern *pattern, const char *line, struct span span)
{
    if (!TAKE_AND_SET(pattern->warned_of_unclear, true)) {
        while (span.start > 0 && !isspace((unsigned char)line[span.start - 1])) {
            span.start--;
        }
        span.end += strcspn(line + span.end, " \t");
        SCOPED(freep) char *shown = quote(line + span.start, span.end - span.start);
        log_warning("the metric %s skips values such as '%s', which can be read in several ways; "
                    "print a plain number, or spell out in the regex what follows its group",
                    pattern->name, shown);
    }
}

static bool sits_out(const struct metric_regex *patterns, struct pattern *pattern)
{
    int64_t second = patterns->wall_ms / SECOND_MS;
    if (TAKE_AND_SET(pattern->overrun_second, second) != second) {
        pattern->overruns = 0;
    }
    return pattern->overruns >= OVERRUNS_A_SECOND;
}

static bool read_capture(struct pattern *pattern, const char *line, struct span span,
                         double *ret_value)
{
    switch (read_number(pattern, line, span, ret_value)) {
    case READING_NONE:
        warn_of_text(pattern, line, span);
        return false;
    case READING_UNCLEAR:
        warn_of_unclear(pattern, line, span);
        return false;
    case READING_NUMBER:
        break;
    }
    pattern->lead = lead_of(line, span.start);
    return true;
}

static bool find_value(const struct metric_regex *patterns, struct pattern *pattern,
                       double *ret_value)
{
    struct span span;
    /* This goes first, or "loss.*?([0-9.]+)" would pass over a nan and take the next number. */
    return find_masked(patterns, pattern, ret_value) ||
           (snapshot(patterns, pattern, &patterns->plain, &span) &&
            read_capture(pattern, patterns->plain.data, span, ret_value));
}

static bool has_skipped(const struct pattern *pattern)
{
    return pattern->warned_of_overrun || pattern->warned_of_unclear;
}

static bool all_are_finite(const struct metric_regex *patterns)
{
    VEC_EACH(pattern, &patterns->list) {
        if (!isfinite(pattern->last_value)) {
            return false;
        }
    }
    return true;
}

static bool is_of_same_kind(double a, double b)
{
    return !isfinite(a) == !isfinite(b) && !isnan(a) == !isnan(b);
}

static void add_point(struct pattern *pattern, struct metric_point point, bool overdrawn,
                      struct points *out)
{
    if (!overdrawn || !is_of_same_kind(point.value, pattern->last_value)) {
        pattern->last_value = point.value;
        points_add(out, point);
    }
}

/* Adds the line's first value of each series that has the metric's name. */
static void match_by_name(const struct metric_regex *patterns, struct pattern *pattern,
                          struct metric_point point, bool overdrawn, struct points *out)
{
    const char *line = patterns->plain.data;
    const size_t *offsets = pcre2_get_ovector_pointer(pattern->match);
    SCOPED(strv_done) struct strv seen = {0};
    for (size_t from = patterns->views[0]; seen.len < SERIES_A_LINE; from = offsets[1]) {
        int count = pcre2_match(pattern->code, (PCRE2_SPTR)line, patterns->plain.len, from, 0,
                                pattern->match, patterns->context);
        if (count < 0) {
            if (count != PCRE2_ERROR_NOMATCH) {
                note_overrun(pattern);
            }
            return;
        }
        SCOPED(freep)
        char *series = metric_label_series(pattern->name, line + from, line + patterns->message,
                                           line + offsets[0]);
        if (series && !strv_has(&seen, series) &&
            read_capture(pattern, line, (struct span){offsets[2], offsets[3]}, &point.value)) {
            strv_add(&seen, series);
            point.name = series;
            add_point(pattern, point, overdrawn, out);
        }
    }
}

static void match(struct metric_regex *patterns, const char *text, size_t len, int64_t wall_ms,
                  bool overdrawn, struct points *out)
{
    struct buf *plain = &patterns->plain;
    buf_consume(plain, plain->len);
    line_prefix_add_plain(plain, text, len);
    if (plain->len == 0) {
        return;
    }
    /* A definition may end in the space that the line ended in. */
    if (text[len - 1] == ' ') {
        buf_add_char(plain, ' ');
    }
    patterns->wall_ms = wall_ms;
    replace_minus_signs(plain);
    mask_non_finite(patterns);
    if (overdrawn && patterns->masked.len == 0 && all_are_finite(patterns)) {
        return;
    }
    int rank = find_views(patterns);
    VEC_EACH(pattern, &patterns->list) {
        struct metric_point point = {METRIC_REGEX, pattern->name, .wall_ms = wall_ms,
                                     .step = METRIC_NO_STEP, .rank = rank};
        bool had_gap = has_skipped(pattern);
        if (sits_out(patterns, pattern)) {
            continue;
        }
        if (pattern->is_by_name) {
            match_by_name(patterns, pattern, point, overdrawn, out);
        } else if (find_value(patterns, pattern, &point.value)) {
            add_point(pattern, point, overdrawn, out);
        }
        if (has_skipped(pattern) && !had_gap) {
            points_add_gap(out, wall_ms);
        }
    }
}

void metric_regex_match(struct metric_regex *patterns, const char *text, size_t len,
                        int64_t wall_ms, struct points *out)
{
    match(patterns, text, len, wall_ms, false, out);
}

void metric_regex_match_overdrawn(struct metric_regex *patterns, const char *text, size_t len,
                                  int64_t wall_ms, struct points *out)
{
    match(patterns, text, len, wall_ms, true, out);
}

void metric_regex_names(const struct metric_regex *patterns, struct strv *out)
{
    VEC_EACH(pattern, &patterns->list) {
        strv_add(out, pattern->name);
    }
}
