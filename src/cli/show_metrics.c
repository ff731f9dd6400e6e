#include "cli/show_metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/str.h"
#include "base/utf8.h"
#include "cli/terminal.h"
#include "formats/metric_csv.h"

enum { NUMBER_COLUMNS = 11, NAME_MIN_COLUMNS = 24, COUNT_COLUMNS = 8 };

/* A locale that is not set is most often a container's, on a terminal that can show anything. */
static bool is_ascii_locale(void)
{
    const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (!str_empty(locale)) {
            return !strcasestr(locale, "utf");
        }
    }
    return false;
}

struct plot_style show_metrics_style(int64_t start_ms)
{
    int64_t columns = terminal_width(stdout);
    if (!terminal_is_live(stdout)) {
        str_to_int(getenv("COLUMNS") ?: "", 1, INT32_MAX, &columns);
    }
    return (struct plot_style){
        .columns = (int)MIN(MAX(columns, PLOT_MIN_COLUMNS), PLOT_MAX_COLUMNS),
        .ascii = is_ascii_locale(),
        .start_ms = start_ms,
        .lines = {terminal_colour(stdout, COLOUR_GREEN)},
        .alarm = terminal_colour(stdout, COLOUR_RED),
        .dim = terminal_colour(stdout, COLOUR_DIM),
        .plain = terminal_colour(stdout, COLOUR_NONE),
    };
}

static char *title_of(const struct shown_series *series, bool with_host)
{
    SCOPED(freep) char *name = utf8_printable(series->name);
    return xasprintf("%s%s%s%s", name, series->source == METRIC_SYSTEM ? " %" : "",
                     with_host ? " on " : "", with_host ? series->host : "");
}

struct table {
    int name_columns;
    bool with_range;
    bool with_sparks;
};

/* A name that is too long has a line to itself. */
static void print_cells(const struct table *table, const char *name, const char *last,
                        const char *least, const char *most)
{
    int padding = table->name_columns - (int)utf8_count(name);
    printf("%s%s%*s%*s", name, padding < 0 ? "\n" : "", padding < 0 ? table->name_columns : padding,
           "", NUMBER_COLUMNS, last);
    if (table->with_range) {
        printf("%*s%*s", NUMBER_COLUMNS, least, NUMBER_COLUMNS, most);
    }
}

static void print_row(const struct table *table, const char *title, const struct plot *plot)
{
    SCOPED(buf_done) struct buf spark = {0};
    if (table->with_sparks) {
        buf_add_str(&spark, "  ");
        plot_add_spark(plot, &spark);
    }
    print_cells(table, title, plot_number(plot->last).text, plot_number(plot->least).text,
                plot_number(plot->most).text);
    printf(" %*zu%s\n", COUNT_COLUMNS - 1, plot->count, buf_str(&spark));
}

void show_metrics_table(struct shown_series *const *series, size_t count, bool with_hosts,
                        const struct plot_style *style)
{
    SCOPED(strv_done) struct strv titles = {0};
    int longest = (int)strlen("METRIC");
    for (size_t i = 0; i < count; i++) {
        strv_add_owned(&titles, title_of(series[i], with_hosts));
        longest = MAX(longest, (int)utf8_count(titles.items[i]));
    }
    int room = style->columns - NUMBER_COLUMNS - COUNT_COLUMNS;
    struct table table = {.with_range =
                              room - 2 * NUMBER_COLUMNS >= MIN(longest, NAME_MIN_COLUMNS)};
    room -= table.with_range ? 2 * NUMBER_COLUMNS : 0;
    table.with_sparks = longest + 2 + PLOT_SPARK_COLUMNS <= room;
    table.name_columns = MIN(longest, room);
    print_cells(&table, "METRIC", "LAST", "MIN", "MAX");
    printf("%*s\n", COUNT_COLUMNS, "POINTS");
    for (size_t i = 0; i < count; i++) {
        print_row(&table, titles.items[i], &series[i]->plot);
    }
}

void show_metrics_chart(const struct shown_series *series, bool with_host,
                        const struct plot_style *style)
{
    const struct plot *plot = &series->plot;
    SCOPED(freep) char *title = title_of(series, with_host);
    SCOPED(freep)
    char *facts = xasprintf("last %s, %zu point%s, %s", plot_number(plot->last).text, plot->count,
                            plot->count == 1 ? "" : "s", metric_source_name(series->source));
    bool fits = utf8_count(title) + 2 + strlen(facts) <= (size_t)style->columns;
    SCOPED(buf_done) struct buf chart = {0};
    plot_add_chart(plot, &chart);
    printf("%s%s%s%s%s\n%s", title, fits ? "  " : "\n", style->dim, facts, style->plain,
           buf_str(&chart));
}

static struct plot_number optional(int64_t value, int64_t none)
{
    struct plot_number number = {"null"};
    if (value != none) {
        snprintf(number.text, sizeof(number.text), "%" PRId64, value);
    }
    return number;
}

void show_metrics_csv(const char *job, const char *host, const struct metric_point *point)
{
    SCOPED(buf_done) struct buf row = {0};
    buf_printf(&row, "%s%s", job ?: "", job ? "," : "");
    metric_csv_add(&row, host, point);
    fputs(buf_str(&row), stdout);
}

void show_metrics_json(const char *job, const char *host, const struct metric_point *point)
{
    SCOPED_JSON json_t *name = json_text(point->name);
    SCOPED(freep) char *quoted = json_compact(name);
    const char *quote = isfinite(point->value) ? "" : "\"";
    printf("{%s%s%s", job ? "\"Job\": \"" : "", job ?: "", job ? "\", " : "");
    printf("\"Time\": %.3f, \"Host\": \"%s\", \"Attempt\": %d, \"Rank\": %s, \"Source\": \"%s\", "
           "\"Metric\": %s, \"Step\": %s, \"Value\": %s%s%s}\n",
           (double)point->wall_ms / 1000, host, point->attempt,
           optional(point->rank, METRIC_NO_RANK).text, metric_source_name(point->source), quoted,
           optional(point->step, METRIC_NO_STEP).text, quote, metric_csv_number(point->value).text,
           quote);
}
