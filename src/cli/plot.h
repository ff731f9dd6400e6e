/* plot: draws a series as text for a terminal, in bounded memory. Pure. It is shown each point
 * twice: all of them to plot_survey, and then to plot_draw. */
#pragma once

#include "base/buf.h"
#include "base/vec.h"
#include "formats/metricfile.h"

enum { PLOT_MIN_COLUMNS = 30, PLOT_MAX_COLUMNS = 160, PLOT_SPARK_COLUMNS = 16, PLOT_MAX_LINES = 9 };

/* Where an attempt after the first has its first point. */
struct plot_restart {
    int attempt;
    double x;
};

/* All zeros to begin with. A point's x is its step, or else its wall time. Points without steps
 * that all came within a second are numbered from 1 instead. */
struct plot {
    size_t count;
    size_t odd_count; /* of values that are not finite */
    bool by_step;
    bool numbered;      /* and the numbers stand for steps */
    bool counts_points; /* set by a caller whose steps are only the numbers of the points */
    size_t line;
    double least_x;
    double most_x;
    double first_odd_x;
    size_t first_odd_number;
    double least; /* of the finite values, as is `most` */
    double most;
    double last;
    int attempt;
    VEC(struct plot_restart) restarts;
    struct plot_canvas *canvas;
};

struct plot_style {
    int columns;
    bool ascii;
    int64_t start_ms;   /* what times are counted from */
    bool numbers_lines; /* each is drawn with its number, as colours do not tell them apart */
    const char *lines[PLOT_MAX_LINES]; /* these and the next three switch colours, or are empty */
    const char *alarm;
    const char *dim;
    const char *plain;
};

struct plot_number {
    char text[32];
};

/* In a few digits. */
struct plot_number plot_number(double value);

void plot_done(struct plot *plot);
void plot_survey(struct plot *plot, const struct metric_point *point);

/* For several series in one plot: the points that follow are of this line, from 0. */
void plot_begin_line(struct plot *plot, size_t line);

/* Points beyond the count of the survey are left out. `style` must last. */
void plot_draw(struct plot *plot, const struct plot_style *style, const struct metric_point *point);

/* Whole lines, with axes and a legend. */
void plot_add_chart(const struct plot *plot, struct buf *out);

/* A part of one line, of at most PLOT_SPARK_COLUMNS. */
void plot_add_spark(const struct plot *plot, struct buf *out);
