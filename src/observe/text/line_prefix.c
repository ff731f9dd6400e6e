#include "observe/text/line_prefix.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/str.h"

#define DIGITS "0123456789"
#define ESCAPE '\033'

/* The length of the sequence that starts with the escape character at text[0]. */
static size_t escape_len(const char *text, size_t len)
{
    if (len < 2 || text[1] != '[') {
        return 1;
    }
    size_t at = 2;
    while (at < len && text[at] >= ' ' && text[at] < '@') {
        at++;
    }
    return MIN(at + 1, len);
}

void line_prefix_add_plain(struct buf *out, const char *text, size_t len)
{
    char *to = buf_reserve(out, len);
    size_t kept = 0;
    for (size_t at = 0; at < len;) {
        if (text[at] == ESCAPE) {
            at += escape_len(text + at, len - at);
        } else if (text[at++] != '\0') {
            to[kept++] = text[at - 1];
        }
    }
    while (kept > 0 && isspace((unsigned char)to[kept - 1])) {
        kept--;
    }
    buf_set_len(out, out->len + kept);
}

/* What follows `before`, a number and `after`, or NULL. */
static const char *after_number(const char *text, const char *before, const char *after,
                                int *ret_number)
{
    const char *digits = str_after(text, before);
    size_t count = digits ? strspn(digits, DIGITS) : 0;
    const char *rest = count > 0 && count < 8 ? str_after(digits + count, after) : NULL;
    if (rest) {
        *ret_number = (int)strtol(digits, NULL, 10);
    }
    return rest;
}

/* "[1,3]", "[3]" from horovodrun, or "[1,mpirank:3,algo-1]" from the toolkit. */
static bool read_tag(const char *open, const char *close, struct origin *origin)
{
    const char *comma = memchr(open, ',', (size_t)(close - open));
    const char *host = comma ? after_number(comma, ",mpirank:", ",", &origin->rank) : NULL;
    if (host) {
        snprintf(origin->host, sizeof(origin->host), "%.*s", (int)(close - host), host);
    }
    return host || after_number(comma ?: open, comma ? "," : "[", "]", &origin->rank);
}

bool line_prefix_find_tag(const char *text, struct line_prefix_tag *ret_tag)
{
    for (const char *close = text; (close = strstr(close, "]<std")); close++) {
        const char *errors = str_after(close, "]<stderr>:");
        struct line_prefix_tag tag = {
            .start = memrchr(text, '[', (size_t)(close - text)),
            .end = errors ?: str_after(close, "]<stdout>:"),
            .is_stderr = errors != NULL,
            .origin = ORIGIN_UNKNOWN,
        };
        if (tag.start && tag.end && read_tag(tag.start, close, &tag.origin)) {
            tag.origin.relayed = true;
            *ret_tag = tag;
            return true;
        }
    }
    return false;
}

static const char *after_space(const char *text)
{
    return text && *text == ' ' ? text + 1 : text;
}

/* "2025-01-31T14:05:09.123Z" or "[2025-01-31 14:05:09,123]". */
static const char *after_time(const char *text)
{
    static const char form[] = "0000-00-00 00:00:00";
    const char *time = text + (*text == '[');
    for (size_t i = 0; form[i]; i++) {
        if (form[i] == '0' ? !isdigit((unsigned char)time[i])
                           : time[i] != form[i] && (form[i] != ' ' || time[i] != 'T')) {
            return NULL;
        }
    }
    time += strlen(form);
    return after_space(time + strspn(time, DIGITS ".,:+-Z]"));
}

static const char *after_host(const char *text, struct origin *origin)
{
    int number;
    const char *rest = after_number(text, "[algo-", "]", &number);
    if (rest) {
        snprintf(origin->host, sizeof(origin->host), "algo-%d", number);
    }
    return after_space(rest);
}

/* A progress bar may have left its line unfinished before this one. */
static const char *after_rank(const char *text, struct origin *origin)
{
    const char *tag = strstr(text, "[rank");
    const char *rest = tag ? after_number(tag, "[rank", "]:", &origin->rank) : NULL;
    origin->hooked |= rest && *rest == ' ';
    return after_space(rest);
}

/* From our own launchers. */
static const char *after_our_rank(const char *text, struct origin *origin)
{
    return after_space(after_number(text, "[rank ", "]", &origin->rank));
}

/* From `torchrun --tee` and `srun --label`. */
static const char *after_lane(const char *text, struct origin *origin)
{
    return after_number(text, "[default", "]:", &origin->lane)
               ?: after_number(text + strspn(text, " "), "", ": ", &origin->lane);
}

static const char *after_redraws(const char *text)
{
    const char *last = strrchr(text, '\r');
    return last ? last + 1 : NULL;
}

const char *line_prefix_strip(const char *text, struct origin *origin)
{
    for (;;) {
        const char *rest = after_host(text, origin) ?: after_our_rank(text, origin);
        rest = rest ?: after_time(text) ?: after_lane(text, origin);
        rest = rest ?: after_redraws(text) ?: after_rank(text, origin);
        if (!rest) {
            return text;
        }
        text = rest;
    }
}

const char *line_prefix_after(const char *text, const char *mark)
{
    const char *at = strstr(text, mark);
    return at ? at + strlen(mark) : NULL;
}
