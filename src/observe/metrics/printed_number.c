#include "observe/metrics/printed_number.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum { NUMBER_MAX_BYTES = 64 };

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

static bool is_sign(char c)
{
    return c == '-' || c == '+';
}

/* The length of the unsigned number that starts `text`, if it has an exponent or thousands; else 0.
 * A list such as "1,250,0.5" has no thousands, and a hash such as "3e4f" has no exponent. */
static size_t long_form_len(const char *text, bool thousands)
{
    size_t len = strspn(text, DIGITS);
    bool grouped = false;
    if (thousands && len >= 1 && len <= 3 && *text != '0') {
        for (; text[len] == ',' && strspn(text + len + 1, DIGITS) == 3; len += 4) {
            grouped = true;
        }
    }
    len +=
        text[len] == '.' && (len > 0 || is_digit(text[1])) ? 1 + strspn(text + len + 1, DIGITS) : 0;
    if (len == 0 || (grouped && text[len] == ',' && is_digit(text[len + 1]))) {
        return 0;
    }
    if (text[len] == 'e' || text[len] == 'E') {
        size_t sign = is_sign(text[len + 1]);
        size_t digits = strspn(text + len + 1 + sign, DIGITS);
        size_t end = len + 1 + sign + digits;
        if (digits > 0 && digits <= 3 && (sign || !isalpha((unsigned char)text[end]))) {
            return end;
        }
    }
    return grouped ? len : 0;
}

static double value_of(const char *text, size_t len)
{
    char plain[NUMBER_MAX_BYTES + 1];
    size_t kept = 0;
    for (size_t i = 0; i < len; i++) {
        plain[kept] = text[i];
        kept += text[i] != ',';
    }
    plain[kept] = '\0';
    return strtod(plain, NULL);
}

bool printed_number_around(const char *line, size_t at, bool thousands, double *ret_value)
{
    size_t digit = at + is_sign(line[at]);
    size_t start = digit;
    while (start > 0 && digit - start < NUMBER_MAX_BYTES &&
           strchr(DIGITS ".,eE+-", line[start - 1])) {
        start--;
    }
    for (; start <= digit; start++) {
        char before = (char)(start > 0 ? line[start - 1] : ' ');
        if (start < digit && (isalnum((unsigned char)before) || before == '.')) {
            continue;
        }
        bool in_list = before == ',' && start > 1 && is_digit(line[start - 2]);
        size_t len = long_form_len(line + start, thousands && !in_list);
        if (start + len > digit && len <= NUMBER_MAX_BYTES) {
            /* A dash counts as a sign if it was captured, or if it cannot be a hyphen. */
            bool negative =
                before == '-' &&
                (start == digit ? at < digit
                                : start == 1 || !isalnum((unsigned char)line[start - 2]));
            *ret_value = (negative ? -1 : 1) * value_of(line + start, len);
            return true;
        }
    }
    return false;
}
