/* units: parses and prints times and sizes as people write them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Returned by value, so that `units_size(n).text` can be an argument to printf. */
struct units_text {
    char text[40];
};

/* "90", "90s", "1.5h", "1h30m", "2d" or "500ms"; at most ten years. */
bool units_parse_time(const char *text, int64_t *ret_ms, struct error *err);

/* "4096", "64m", "1.5GB" or "2GiB", all in powers of 1,024; at most 1,024 TiB. */
bool units_parse_size(const char *text, int64_t *ret_bytes, struct error *err);

struct units_text units_time(int64_t duration_ms); /* "500ms", "4.2s", "5m", "1h30m" */
struct units_text units_size(int64_t bytes);       /* "12 B", "1.5 MiB" */
struct units_text units_date(int64_t wall_ms);     /* "2025-01-31 14:05:09", in local time */

/* In UTC, by a format of strftime's. "" if it does not fit. */
struct units_text units_utc(const char *format, int64_t wall_ms)
    __attribute__((format(strftime, 1, 0)));
