#include "base/str.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/mem.h"

enum { CLOSEST_MAX_LEN = 64 };

bool str_eq(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

const char *str_after(const char *text, const char *prefix)
{
    size_t len = strlen(prefix);
    return strncmp(text, prefix, len) == 0 ? text + len : NULL;
}

bool str_starts(const char *text, const char *prefix)
{
    return str_after(text, prefix) != NULL;
}

bool str_ends(const char *text, const char *suffix)
{
    size_t len = strlen(text);
    size_t suffix_len = strlen(suffix);
    return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

char *str_trim(char *text)
{
    while (isspace((unsigned char)*text)) {
        text++;
    }
    size_t len = strlen(text);
    while (len > 0 && isspace((unsigned char)text[len - 1])) {
        text[--len] = '\0';
    }
    return text;
}

const char *str_skip_bom(const char *text)
{
    return str_after(text, "\xef\xbb\xbf") ?: text;
}

void str_assign(char **slot, const char *text)
{
    char *copy = xstrdup(text);
    free(*slot);
    *slot = copy;
}

bool str_to_int(const char *text, int64_t min, int64_t max, int64_t *ret_value)
{
    if (!isdigit((unsigned char)text[text[0] == '-'])) {
        return false;
    }
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno != 0 || *end || value < min || value > max) {
        return false;
    }
    *ret_value = value;
    return true;
}

void str_add_hex(struct buf *out, const void *data, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    const unsigned char *bytes = data;
    for (size_t i = 0; i < len; i++) {
        buf_add(out, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 15]}, 2);
    }
}

void str_add_shell_word(struct buf *out, const char *word)
{
    const char *c = word;
    while (*c && (isalnum((unsigned char)*c) || strchr("%+,-./:=@_", *c))) {
        c++;
    }
    if (*word && !*c) {
        buf_add_str(out, word);
        return;
    }
    buf_add_char(out, '\'');
    for (c = word; *c; c++) {
        if (*c == '\'') {
            buf_add_str(out, "'\\''");
        } else {
            buf_add_char(out, *c);
        }
    }
    buf_add_char(out, '\'');
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours cost one each. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
    size_t cost[CLOSEST_MAX_LEN + 1][CLOSEST_MAX_LEN + 1] = {0};
    for (size_t i = 0; i <= a_len; i++) {
        for (size_t j = 0; j <= b_len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                best = MIN(best, cost[i - 2][j - 2] + 1);
            }
            cost[i][j] = best;
        }
    }
    return cost[a_len][b_len];
}

const char *str_closest(const char *typed, const char *const *choices)
{
    size_t len = strnlen(typed, CLOSEST_MAX_LEN);
    size_t least = len / 3 + 2;
    const char *closest = NULL;
    for (; *choices; choices++) {
        size_t distance = edit_distance(typed, len, *choices, strnlen(*choices, CLOSEST_MAX_LEN));
        if (len >= 3 && str_starts(*choices, typed)) {
            distance = MIN(distance, 1);
        }
        if (distance < least && distance < len) {
            least = distance;
            closest = *choices;
        }
    }
    return closest;
}
