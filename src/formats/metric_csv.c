#include "formats/metric_csv.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

static void add_field(struct buf *out, const char *text)
{
    const char *quote = strpbrk(text, "\",\r\n") ? "\"" : "";
    buf_add_str(out, quote);
    for (; *text; text++) {
        buf_add(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    }
    buf_add_str(out, quote);
}

static void add_optional(struct buf *out, int64_t value, int64_t none)
{
    buf_add_char(out, ',');
    if (value != none) {
        buf_printf(out, "%" PRId64, value);
    }
}

struct metric_csv_number metric_csv_number(double value)
{
    if (isnan(value)) {
        return (struct metric_csv_number){"NaN"};
    }
    if (isinf(value)) {
        return value > 0 ? (struct metric_csv_number){"Infinity"}
                         : (struct metric_csv_number){"-Infinity"};
    }
    struct metric_csv_number number;
    for (int digits = 15;; digits++) {
        snprintf(number.text, sizeof(number.text), "%.*g", digits, value);
        if (digits == 17 || strtod(number.text, NULL) == value) {
            return number;
        }
    }
}

void metric_csv_add(struct buf *out, const char *host, const struct metric_point *point)
{
    buf_printf(out, "%.3f,%s,%d", (double)point->wall_ms / SECOND_MS, host, point->attempt);
    add_optional(out, point->rank, METRIC_NO_RANK);
    buf_printf(out, ",%s,", metric_source_name(point->source));
    add_field(out, point->name);
    add_optional(out, point->step, METRIC_NO_STEP);
    buf_printf(out, ",%s\n", metric_csv_number(point->value).text);
}
