#include "contract/requirement.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"

#define OPERATOR_CHARACTERS "<>=!~^"

enum { MAX_PARTS = 8, MAX_DIGITS = 15 };

struct release {
    long long parts[MAX_PARTS]; /* zero beyond `count` */
    size_t count;
    const char *rest; /* what follows the numbers */
};

static size_t name_length(const char *text)
{
    size_t len = 0;
    while (isalnum((unsigned char)text[len]) || (text[len] && strchr("-_.", text[len]))) {
        len++;
    }
    return len;
}

char *requirement_name(const char *text)
{
    struct buf name = {0};
    for (size_t i = 0, len = name_length(text); i < len; i++) {
        if (isalnum((unsigned char)text[i])) {
            buf_add_char(&name, (char)tolower((unsigned char)text[i]));
        } else if (!str_ends(buf_str(&name), "-")) {
            buf_add_char(&name, '-');
        }
    }
    return buf_take(&name);
}

static struct release read_release(const char *text)
{
    struct release release = {.rest = text};
    while (release.count < MAX_PARTS) {
        size_t digits = strspn(text, "0123456789");
        if (digits == 0 || digits > MAX_DIGITS) {
            break;
        }
        release.parts[release.count++] = strtoll(text, NULL, 10);
        release.rest = text + digits;
        text = str_after(release.rest, ".") ?: "";
    }
    return release;
}

/* By the first `count` numbers. */
static int compare(const struct release *a, const struct release *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (a->parts[i] != b->parts[i]) {
            return a->parts[i] < b->parts[i] ? -1 : 1;
        }
    }
    return 0;
}

bool requirement_in_series(const char *version, const char *series)
{
    struct release have = read_release(version);
    struct release want = read_release(series);
    return compare(&have, &want, want.count) == 0;
}

static bool clause_holds(const char *clause, const char *version)
{
    SCOPED(freep) char *sign = xstrndup(clause, strspn(clause, OPERATOR_CHARACTERS));
    clause += strlen(sign);
    struct release have = read_release(version);
    struct release want = read_release(clause + strspn(clause, " "));
    bool is_series = str_eq(want.rest, ".*");
    int order = compare(&have, &want, is_series ? want.count : MAX_PARTS);
    /* A suffix such as "rc1" matters only between equal numbers, and one such as "+cpu" never. */
    bool has_suffix = *have.rest && *have.rest != '+';
    if (have.count == 0 || *have.rest == '!' || want.count == 0 || (*want.rest && !is_series) ||
        (order == 0 && has_suffix)) {
        return false;
    }
    if (str_eq(sign, "~=")) {
        return order >= 0 && compare(&have, &want, want.count - 1) == 0;
    }
    if (str_eq(sign, "!=")) {
        return order != 0;
    }
    return strchr(sign, order < 0 ? '<' : order > 0 ? '>' : '=') != NULL;
}

bool requirement_is_met(const char *text, const json_t *installed)
{
    SCOPED(freep) char *name = requirement_name(text);
    const char *version = json_get_str(installed, name);
    const char *rest = text + name_length(text);
    SCOPED(freep) char *wanted = xstrndup(rest, strcspn(rest, ";"));
    SCOPED(strv_done) struct strv clauses = {0};
    strv_split(&clauses, wanted, ",()");
    bool met = version != NULL;
    for (size_t i = 0; met && i < clauses.len; i++) {
        const char *clause = str_trim(clauses.items[i]);
        met = !*clause || clause_holds(clause, version);
    }
    return met;
}

/* "^" keeps the first number that is not zero, and "~" the first two. */
static void add_upper_bound(struct buf *out, char sign, const char *version)
{
    struct release release = read_release(version);
    size_t last = 0;
    while (last + 1 < release.count && (sign == '^' ? release.parts[last] == 0 : last == 0)) {
        last++;
    }
    buf_add_str(out, ",<");
    for (size_t i = 0; i < last; i++) {
        buf_printf(out, "%lld.", release.parts[i]);
    }
    buf_printf(out, "%lld", release.parts[last] + 1);
}

void requirement_add_poetry(struct buf *out, const char *constraint)
{
    const char *at = strchr(constraint, '|') ? "" : constraint + strspn(constraint, " *");
    for (bool first = true; *at; at += strspn(at, " ,"), first = false) {
        SCOPED(freep) char *sign = xstrndup(at, strspn(at, OPERATOR_CHARACTERS));
        at += strlen(sign);
        at += strspn(at, " ");
        SCOPED(freep) char *version = xstrndup(at, strcspn(at, " ,"));
        at += strlen(version);
        bool is_range = str_eq(sign, "^") || str_eq(sign, "~");
        bool is_exact = !*sign || str_eq(sign, "=");
        buf_printf(out, "%s%s%s", first ? "" : ",",
                   is_range   ? ">="
                   : is_exact ? "=="
                              : sign,
                   version);
        if (is_range) {
            add_upper_bound(out, *sign, version);
        }
    }
}
