#include "observe/metrics/printed_number.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"

#define DIGITS "0123456789"
#define TIMES_SIGN "\xc3\x97"

enum { NUMBER_MAX_BYTES = 400 };

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

static bool is_alnum(char c)
{
    return isalnum((unsigned char)c);
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static const char *after_digits(const char *at)
{
    return at + strspn(at, DIGITS);
}

static bool starts_number(const char *at)
{
    return is_digit(at[*at == '.']);
}

/* The end of the digits before any point. A list such as "1,250,0.5" has no thousands. */
static const char *after_integer(const char *start, bool commas)
{
    const char *first = after_digits(start);
    if (first == start || first - start > 3 || *start == '0' ||
        !is_one_of(*first, commas ? ",_" : "_")) {
        return first;
    }
    const char *end = first;
    while (*end == *first && after_digits(end + 1) == end + 4) {
        end += 4;
    }
    const char *next = *end == '.' ? after_digits(end + 1) : end;
    return *next == *first && is_digit(next[1]) ? first : end;
}

/* A hash such as "3e4f" has no exponent. Fortran writes "3.2D-02". */
static const char *after_exponent(const char *at, bool has_point)
{
    if (!is_one_of(*at, has_point ? "eEdD" : "eE")) {
        return at;
    }
    const char *digits = at + 1 + is_one_of(at[1], "+-");
    const char *end = after_digits(digits);
    return end > digits && (digits > at + 1 || !isalpha((unsigned char)*end)) ? end : at;
}

static double value_of(const char *start, const char *end)
{
    char plain[NUMBER_MAX_BYTES + 1];
    size_t len = 0;
    for (const char *at = start; at < end && len < NUMBER_MAX_BYTES; at++) {
        plain[len] = (char)(is_one_of(*at, "dD") ? 'e' : *at);
        len += !is_one_of(*at, ",_");
    }
    plain[len] = '\0';
    return strtod(plain, NULL);
}

/* Whether a factor follows that we do not apply. "M" and the like stand for powers of 1,000 as
 * well as of 1,024, and "B" for billions as well as for bytes. */
static bool is_factor(const char *at)
{
    const char *power = is_one_of(*at, "x*") ? at + 1 : str_after(at, TIMES_SIGN);
    return (is_one_of(*at, "MGTB") && !is_alnum(at[1])) || *at == '^' ||
           (power && str_starts(power, "10") && !is_alnum(power[2]));
}

/* Reads the unsigned number that starts at `start`. */
static struct printed_number scan(const char *start, bool commas)
{
    const char *integer = after_integer(start, commas);
    /* "0,25" is a decimal comma or two numbers. With more that follows, it is a list. */
    if (commas && *integer == ',' && integer == after_digits(start) && is_digit(integer[1])) {
        const char *end = after_digits(integer + 1);
        if (!is_one_of(*end, ".,") || !is_digit(end[1])) {
            return (struct printed_number){0, start, end, false};
        }
    }
    bool has_point = *integer == '.';
    const char *end = after_exponent(has_point ? after_digits(integer + 1) : integer, has_point);
    bool in_thousands = is_one_of(*end, "kK") && !is_alnum(end[1]);
    double value = value_of(start, end) * (in_thousands ? 1000 : 1);
    bool is_clear = isfinite(value) && end - start <= NUMBER_MAX_BYTES && !is_factor(end);
    return (struct printed_number){value, start, end + in_thousands, is_clear};
}

/* Whether a minus stands before `start` that was captured from `at`, or cannot be a hyphen. */
static bool is_negative(const char *text, const char *at, const char *start)
{
    return start > text && start[-1] == '-' &&
           (at < start || start - 1 == text || is_one_of(start[-2], " \t=:,;([{|'\""));
}

/* The number that has `digit` in it. */
static struct printed_number scan_around(const char *text, const char *digit, bool commas)
{
    const char *start = digit;
    while (start > text && digit - start < NUMBER_MAX_BYTES &&
           is_one_of(start[-1], DIGITS ".,_eEdD+-")) {
        start--;
    }
    for (;; start++) {
        char before = (char)(start > text ? start[-1] : ' ');
        if (start < digit &&
            (!starts_number(start) || is_alnum(before) || is_one_of(before, "._"))) {
            continue;
        }
        bool in_list = before == ',' && start - 1 > text && is_digit(start[-2]);
        struct printed_number number = scan(start, commas && !in_list);
        if (number.end > digit) {
            return number;
        }
    }
}

bool printed_number_read(const char *text, const char *at, const char *claimed, bool commas,
                         struct printed_number *ret_number)
{
    const char *digit = at + is_one_of(*at, "+-");
    struct printed_number number;
    if (starts_number(digit) && strncasecmp(digit, "0x", 2) != 0) {
        number = scan_around(text, digit, commas);
        number.value *= is_negative(text, at, number.start) ? -1 : 1;
    } else {
        /* This is for nan, inf and hexadecimal numbers. */
        char *end;
        double value = strtod(at, &end);
        if (end == at || (!isfinite(value) && isalpha((unsigned char)*end))) {
            return false;
        }
        number = (struct printed_number){value, at, end, true};
    }
    number.is_clear &=
        number.end + 1 >= claimed || !is_one_of(*number.end, ",._:/'-") || !is_digit(number.end[1]);
    *ret_number = number;
    return true;
}
