#include "cli/plot.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "base/utf8.h"

enum {
    ROWS = 13,
    ROWS_A_LABEL = 3,
    DOTS_ACROSS = 2, /* in a Braille cell */
    DOTS_DOWN = 4,
    BRAILLE = 0x2800,
    LOWEST_BAR = 0x2581,
    BARS = 8,
    LOG_SCALE_RATIO = 1000,
    TICK_MIN_COLUMNS = 12,
    LISTED_RESTARTS = 3,
    SUDDEN_MS = 1000,
};

struct dot {
    int x;
    int y; /* from the top */
};

struct plot_canvas {
    const struct plot_style *style;
    int label_columns;
    int columns;
    uint8_t cells[ROWS][PLOT_MAX_COLUMNS];
    uint8_t owners[ROWS][PLOT_MAX_COLUMNS]; /* the line that was drawn last in each */
    bool odd[PLOT_MAX_COLUMNS];
    struct {
        double heights;
        size_t count;
        bool odd;
    } spark[PLOT_SPARK_COLUMNS];

    size_t drawn;
    int attempt; /* of the last dot, or -1 if the line is broken there */
    struct dot last;
};

struct plot_number plot_number(double value)
{
    struct plot_number number;
    if (isnan(value)) {
        return (struct plot_number){"NaN"};
    }
    bool whole = fabs(value) >= 1000 && fabs(value) < 1e7;
    snprintf(number.text, sizeof(number.text), whole ? "%.0f" : "%.4g", value);
    return number;
}

void plot_done(struct plot *plot)
{
    free(plot->restarts.items);
    free(plot->canvas);
}

static double x_of(const struct plot *plot, const struct metric_point *point)
{
    return (double)(plot->by_step ? point->step : point->wall_ms);
}

void plot_survey(struct plot *plot, const struct metric_point *point)
{
    if (plot->count++ == 0) {
        plot->by_step = point->step != METRIC_NO_STEP;
        plot->least = plot->most = plot->least_x = plot->most_x = NAN;
        plot->attempt = point->attempt;
    }
    double x = x_of(plot, point);
    plot->least_x = fmin(plot->least_x, x);
    plot->most_x = fmax(plot->most_x, x);
    plot->last = point->value;
    if (isfinite(point->value)) {
        plot->least = fmin(plot->least, point->value);
        plot->most = fmax(plot->most, point->value);
    } else if (plot->odd_count++ == 0) {
        plot->first_odd_x = x;
        plot->first_odd_number = plot->count;
    }
    if (TAKE_AND_SET(plot->attempt, point->attempt) != point->attempt) {
        VEC_PUSH(&plot->restarts, (struct plot_restart){point->attempt, x});
    }
}

static bool is_logarithmic(const struct plot *plot)
{
    return plot->least > 0 && plot->most / LOG_SCALE_RATIO > plot->least;
}

/* From 0 to 1. Halves cannot overflow. */
static double share_of(double value, double least, double most)
{
    double share = (value / 2 - least / 2) / (most / 2 - least / 2);
    return isfinite(share) ? fmin(fmax(share, 0), 1) : 0.5;
}

static double height_of(const struct plot *plot, double value)
{
    return is_logarithmic(plot) ? share_of(log(value), log(plot->least), log(plot->most))
                                : share_of(value, plot->least, plot->most);
}

/* Empty for a row that has none. Values that are close get the digits that tell them apart. */
static struct plot_number label_of(const struct plot *plot, int row)
{
    struct plot_number label = {""};
    if (!(plot->most > plot->least)) {
        return row == ROWS / 2 && isfinite(plot->least) ? plot_number(plot->least) : label;
    }
    if (row % ROWS_A_LABEL != 0) {
        return label;
    }
    double down = (double)row / (ROWS - 1);
    if (is_logarithmic(plot)) {
        return plot_number(exp(log(plot->most) * (1 - down) + log(plot->least) * down));
    }
    double value = plot->most * (1 - down) + plot->least * down;
    double digits = 2 + ceil(log10(fabs(value) / (plot->most - plot->least)));
    if (!(digits > 4)) {
        return plot_number(value);
    }
    snprintf(label.text, sizeof(label.text), "%.*g", (int)fmin(digits, 9), value);
    return label;
}

static struct plot_canvas *canvas_new(const struct plot *plot, const struct plot_style *style)
{
    struct plot_canvas *canvas = xcalloc(1, sizeof(*canvas));
    canvas->style = style;
    canvas->attempt = -1;
    for (int row = 0; row < ROWS; row++) {
        canvas->label_columns = MAX(canvas->label_columns, (int)strlen(label_of(plot, row).text));
    }
    canvas->columns = style->columns - canvas->label_columns - 2;
    return canvas;
}

static int dot_x_of(const struct plot *plot, double x)
{
    int last = plot->canvas->columns * DOTS_ACROSS - 1;
    return (int)lround(share_of(x, plot->least_x, plot->most_x) * last);
}

static void draw_line(struct plot_canvas *canvas, size_t line, struct dot from, struct dot to)
{
    static const uint8_t bits[DOTS_DOWN][DOTS_ACROSS] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};
    int steps = MAX(abs(to.x - from.x), abs(to.y - from.y));
    for (int i = 0; i <= steps; i++) {
        double along = steps > 0 ? (double)i / steps : 0;
        int x = from.x + (int)lround(along * (to.x - from.x));
        int y = from.y + (int)lround(along * (to.y - from.y));
        uint8_t *cell = &canvas->cells[y / DOTS_DOWN][x / DOTS_ACROSS];
        if (TAKE_AND_SET(canvas->owners[y / DOTS_DOWN][x / DOTS_ACROSS], (uint8_t)line) != line) {
            *cell = 0;
        }
        *cell |= bits[y % DOTS_DOWN][x % DOTS_ACROSS];
    }
}

/* Output that comes in one burst has one time. */
static void number_if_sudden(struct plot *plot)
{
    if (!plot->by_step && plot->count > 1 && plot->restarts.len == 0 &&
        plot->most_x - plot->least_x < SUDDEN_MS) {
        plot->by_step = plot->numbered = true;
        plot->least_x = 1;
        plot->most_x = (double)plot->count;
        plot->first_odd_x = (double)plot->first_odd_number;
    }
}

void plot_begin_line(struct plot *plot, size_t line)
{
    plot->line = line;
    if (plot->canvas) {
        plot->canvas->attempt = -1;
    }
}

void plot_draw(struct plot *plot, const struct plot_style *style, const struct metric_point *point)
{
    number_if_sudden(plot);
    struct plot_canvas *canvas = plot->canvas = plot->canvas ?: canvas_new(plot, style);
    if (canvas->drawn == plot->count) {
        return;
    }
    size_t bar = canvas->drawn++ * MIN(plot->count, PLOT_SPARK_COLUMNS) / plot->count;
    int x = dot_x_of(plot, plot->numbered ? (double)canvas->drawn : x_of(plot, point));
    if (!isfinite(point->value)) {
        canvas->odd[x / DOTS_ACROSS] = canvas->spark[bar].odd = true;
        canvas->attempt = -1;
        return;
    }
    double height = height_of(plot, point->value);
    canvas->spark[bar].heights += height;
    canvas->spark[bar].count++;
    struct dot dot = {x, (int)lround((1 - height) * (ROWS * DOTS_DOWN - 1))};
    bool joined = canvas->attempt == point->attempt && canvas->last.x <= x;
    draw_line(canvas, plot->line, joined ? canvas->last : dot, dot);
    canvas->attempt = point->attempt;
    canvas->last = dot;
}

static const char *glyph(const struct plot *plot, const char *unicode, const char *ascii)
{
    return plot->canvas->style->ascii ? ascii : unicode;
}

static void add_odd_mark(const struct plot *plot, struct buf *out)
{
    const struct plot_style *style = plot->canvas->style;
    buf_printf(out, "%s%s%s", style->alarm, glyph(plot, "×", "x"), style->plain);
}

static void add_restart_mark(const struct plot *plot, struct buf *out)
{
    const struct plot_style *style = plot->canvas->style;
    buf_printf(out, "%s%s%s", style->dim, glyph(plot, "┊", ":"), style->plain);
}

static void end_line(struct buf *out)
{
    while (out->len > 0 && out->data[out->len - 1] == ' ') {
        buf_set_len(out, out->len - 1);
    }
    buf_add_char(out, '\n');
}

static bool has_restart(const struct plot *plot, int column)
{
    VEC_EACH(restart, &plot->restarts) {
        if (dot_x_of(plot, restart->x) / DOTS_ACROSS == column) {
            return true;
        }
    }
    return false;
}

/* Row -1 has the marks of values that are not finite. */
static void add_row(const struct plot *plot, int row, struct buf *out)
{
    const struct plot_canvas *canvas = plot->canvas;
    const struct plot_style *style = canvas->style;
    struct plot_number label = label_of(plot, row);
    buf_printf(out, "%s%*s %s%s", style->dim, canvas->label_columns, label.text,
               glyph(plot, *label.text ? "┤" : "│", "|"), style->plain);
    for (int column = 0; column < canvas->columns; column++) {
        uint8_t cell = row < 0 ? 0 : canvas->cells[row][column];
        if (cell) {
            buf_add_str(out, style->lines[canvas->owners[row][column]]);
            utf8_encode(out, style->numbers_lines ? '1' + (uint32_t)canvas->owners[row][column]
                             : style->ascii       ? '*'
                                                  : BRAILLE + (uint32_t)cell);
            buf_add_str(out, style->plain);
        } else if (row < 0 && canvas->odd[column]) {
            add_odd_mark(plot, out);
        } else if (has_restart(plot, column)) {
            add_restart_mark(plot, out);
        } else {
            buf_add_char(out, ' ');
        }
    }
    end_line(out);
}

/* A step, or the milliseconds since the start. */
static double position_of(const struct plot *plot, double x)
{
    return plot->by_step ? x : fmax(x - (double)plot->canvas->style->start_ms, 0);
}

static struct units_text position_text(const struct plot *plot, double position)
{
    struct units_text text;
    snprintf(text.text, sizeof(text.text), "%.0f", position);
    return plot->by_step || position == 0 ? text : units_time((int64_t)fmin(position, 1e15));
}

/* The least round distance between ticks that is not below `least`. */
static double tick_spacing(const struct plot *plot, double least)
{
    static const double seconds[] = {1,   2,   5,    10,   15,   30,    60,    120,  300,
                                     600, 900, 1800, 3600, 7200, 10800, 21600, 43200};
    bool by_clock = !plot->by_step && least > 500;
    for (size_t i = 0; by_clock && i < ARRAY_LEN(seconds); i++) {
        if (seconds[i] * 1000 >= least) {
            return seconds[i] * 1000;
        }
    }
    double unit = by_clock ? 24 * 3600 * 1000 : 1;
    double power = unit * pow(10, floor(log10(fmax(least / unit, 1))));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static const char *axis_name(const struct plot *plot)
{
    return plot->numbered || plot->counts_points ? "point" : plot->by_step ? "step" : "time";
}

static void add_axis(const struct plot *plot, struct buf *out)
{
    const struct plot_canvas *canvas = plot->canvas;
    double first = position_of(plot, plot->least_x);
    double span = plot->most_x - plot->least_x;
    double spacing = tick_spacing(plot, span * TICK_MIN_COLUMNS / canvas->columns);
    double start = ceil(first / spacing) * spacing;
    start = start > first + span ? first : start;

    int margin = canvas->label_columns + 2;
    bool ticks[PLOT_MAX_COLUMNS] = {0};
    SCOPED(buf_done) struct buf labels = {0};
    for (int i = 0; i < canvas->columns && start + i * spacing <= first + span; i++) {
        double position = start + i * spacing;
        struct units_text label = position_text(plot, position);
        int len = (int)strlen(label.text);
        int column = dot_x_of(plot, plot->least_x + position - first) / DOTS_ACROSS;
        int end = MIN(margin + column + len - len / 2, canvas->style->columns);
        if (end - len > (int)labels.len) {
            ticks[column] = true;
            buf_printf(&labels, "%*s", end - (int)labels.len, label.text);
        }
    }
    buf_printf(out, "%s%*s%s", canvas->style->dim, margin - 1, "", glyph(plot, "└", "+"));
    for (int column = 0; column < canvas->columns; column++) {
        buf_add_str(out, ticks[column] ? glyph(plot, "┬", "+") : glyph(plot, "─", "-"));
    }
    buf_printf(out, "\n%s\n%*s%s%s%s\n", buf_str(&labels), MIN(margin, PLOT_MIN_COLUMNS / 2), "",
               axis_name(plot), is_logarithmic(plot) ? "; log scale" : "", canvas->style->plain);
}

/* Indented as far as the width allows, and without its place if that does not fit. */
static void add_note(const struct plot *plot, void (*add_mark)(const struct plot *, struct buf *),
                     const char *what, double x, struct buf *out)
{
    SCOPED(freep)
    char *place =
        xasprintf(" from %s%s%s", plot->by_step ? axis_name(plot) : "", plot->by_step ? " " : "",
                  position_text(plot, position_of(plot, x)).text);
    int spare = plot->canvas->style->columns - (int)(2 + strlen(what) + strlen(place));
    buf_printf(out, "%*s", MIN(plot->canvas->label_columns + 2, MAX(spare, 0)), "");
    add_mark(plot, out);
    buf_printf(out, " %s%s\n", what, spare < 0 ? "" : place);
}

static void add_legend(const struct plot *plot, struct buf *out)
{
    if (plot->odd_count > 0) {
        SCOPED(freep) char *what = xasprintf("%zu NaN or infinite", plot->odd_count);
        add_note(plot, add_odd_mark, what, plot->first_odd_x, out);
    }
    size_t count = plot->restarts.len;
    for (size_t i = count - MIN(count, LISTED_RESTARTS); i < count; i++) {
        SCOPED(freep) char *what = xasprintf("attempt %d", plot->restarts.items[i].attempt);
        add_note(plot, add_restart_mark, what, plot->restarts.items[i].x, out);
    }
}

void plot_add_chart(const struct plot *plot, struct buf *out)
{
    if (!plot->canvas) {
        return;
    }
    int rows = plot->odd_count < plot->count ? ROWS : 0;
    for (int row = plot->odd_count > 0 ? -1 : 0; row < rows; row++) {
        add_row(plot, row, out);
    }
    add_axis(plot, out);
    add_legend(plot, out);
}

void plot_add_spark(const struct plot *plot, struct buf *out)
{
    const struct plot_canvas *canvas = plot->canvas;
    for (size_t i = 0; canvas && i < PLOT_SPARK_COLUMNS; i++) {
        if (canvas->spark[i].odd) {
            add_odd_mark(plot, out);
        } else if (canvas->spark[i].count > 0) {
            double height = canvas->spark[i].heights / (double)canvas->spark[i].count;
            uint32_t bar = (uint32_t)lround(height * (BARS - 1));
            utf8_encode(out, canvas->style->ascii ? (uint8_t) "_.,-~=*^"[bar] : LOWEST_BAR + bar);
        }
    }
}
