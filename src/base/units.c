#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/str.h"

#define TIME_MAX_MS (3650 * DAY_MS)
#define SIZE_MAX_BYTES (1024 * 1024 * GIB)

static const struct {
    const char *name;
    int64_t ms;
} time_units[] = {{"d", DAY_MS}, {"h", HOUR_MS}, {"ms", 1}, {"m", MINUTE_MS}, {"s", SECOND_MS}};

/* Digits with an optional fraction. strtod would also take "nan", "0x1d" and "1e9". */
static bool scan_decimal(const char **cursor, double *ret_value)
{
    const char *c = *cursor;
    double value = 0;
    double scale = 1;
    if (!isdigit((unsigned char)*c)) {
        return false;
    }
    for (; isdigit((unsigned char)*c); c++) {
        value = value * 10 + (*c - '0');
    }
    if (c[0] == '.' && isdigit((unsigned char)c[1])) {
        for (c++; isdigit((unsigned char)*c); c++) {
            scale /= 10;
            value += (*c - '0') * scale;
        }
    }
    *cursor = c;
    *ret_value = value;
    return true;
}

static int64_t scan_time_unit(const char **cursor)
{
    for (size_t i = 0; i < ARRAY_LEN(time_units); i++) {
        const char *rest = str_after(*cursor, time_units[i].name);
        if (rest) {
            *cursor = rest;
            return time_units[i].ms;
        }
    }
    return 0;
}

bool units_parse_time(const char *text, int64_t *ret_ms, struct error *err)
{
    const char *cursor = text;
    double total_ms = 0;
    int64_t previous_ms = INT64_MAX;
    do {
        double count = 0;
        bool first = cursor == text;
        int64_t unit_ms = 0;
        if (scan_decimal(&cursor, &count)) {
            unit_ms = first && !*cursor ? SECOND_MS : scan_time_unit(&cursor);
        }
        if (unit_ms == 0 || unit_ms >= previous_ms) {
            return error_set(err, ERROR_INVALID,
                             "'%s' is not a time; write it like 90, 90s, 5m, 1h30m or 500ms", text);
        }
        previous_ms = unit_ms;
        total_ms += count * (double)unit_ms;
    } while (*cursor);
    if (total_ms > (double)TIME_MAX_MS) {
        return error_set(err, ERROR_INVALID, "'%s' is too long; the limit is 3650d", text);
    }
    *ret_ms = (int64_t)(total_ms + 1e-3);
    return true;
}

bool units_parse_size(const char *text, int64_t *ret_bytes, struct error *err)
{
    static const char prefixes[] = "kmgt";
    const char *cursor = text;
    double bytes = 0;
    bool valid = scan_decimal(&cursor, &bytes);
    const char *prefix = *cursor ? strchr(prefixes, tolower((unsigned char)*cursor)) : NULL;
    if (prefix) {
        bytes *= (double)(KIB << (10 * (prefix - prefixes)));
        cursor += cursor[1] == 'i' ? 2 : 1;
    }
    if (!valid || (*cursor && strcasecmp(cursor, "b") != 0)) {
        return error_set(err, ERROR_INVALID, "'%s' is not a size; write it like 512m or 8g", text);
    }
    if (bytes > (double)SIZE_MAX_BYTES) {
        return error_set(err, ERROR_INVALID, "'%s' is too large; the limit is 1024t", text);
    }
    *ret_bytes = (int64_t)bytes;
    return true;
}

static struct units_text two_units(int64_t major, char major_name, int64_t minor, char minor_name)
{
    struct units_text out;
    if (minor == 0) {
        snprintf(out.text, sizeof(out.text), "%" PRId64 "%c", major, major_name);
    } else {
        snprintf(out.text, sizeof(out.text), "%" PRId64 "%c%d%c", major, major_name, (int)minor,
                 minor_name);
    }
    return out;
}

struct units_text units_time(int64_t duration_ms)
{
    int64_t ms = MAX(duration_ms, 0);
    if (ms >= DAY_MS) {
        return two_units(ms / DAY_MS, 'd', ms % DAY_MS / HOUR_MS, 'h');
    }
    if (ms >= HOUR_MS) {
        return two_units(ms / HOUR_MS, 'h', ms % HOUR_MS / MINUTE_MS, 'm');
    }
    if (ms >= MINUTE_MS) {
        return two_units(ms / MINUTE_MS, 'm', ms % MINUTE_MS / SECOND_MS, 's');
    }
    struct units_text out;
    int tenths = (int)(ms / 100);
    if (ms > 0 && ms < SECOND_MS) {
        snprintf(out.text, sizeof(out.text), "%dms", (int)ms);
    } else if (tenths < 100 && tenths % 10 != 0) {
        snprintf(out.text, sizeof(out.text), "%d.%ds", tenths / 10, tenths % 10);
    } else {
        snprintf(out.text, sizeof(out.text), "%ds", tenths / 10);
    }
    return out;
}

struct units_text units_size(int64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double count = (double)bytes;
    size_t unit = 0;
    for (; count >= 1024 && unit + 1 < ARRAY_LEN(names); unit++) {
        count /= 1024;
    }
    struct units_text out;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit > 0 && count < 100, count, names[unit]);
    return out;
}

struct units_text units_date(int64_t wall_ms)
{
    struct units_text out = {0};
    time_t seconds = wall_ms / SECOND_MS;
    struct tm local;
    if (localtime_r(&seconds, &local)) {
        strftime(out.text, sizeof(out.text), "%Y-%m-%d %H:%M:%S", &local);
    }
    return out;
}

#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* it is checked at each call instead */
struct units_text units_utc(const char *format, int64_t wall_ms)
{
    struct units_text out;
    struct tm utc;
    bool fits = gmtime_r(&(time_t){wall_ms / SECOND_MS}, &utc) &&
                strftime(out.text, sizeof(out.text), format, &utc) > 0;
    return fits ? out : (struct units_text){0};
}
