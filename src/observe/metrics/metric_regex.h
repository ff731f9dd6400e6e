/* metric_regex: finds the numbers that a job's metric definitions match in lines of output. No I/O
 * but a warning, once each, about a definition that does not work. */
#pragma once

#include "base/json.h"
#include "observe/metrics/points.h"

/* Adds each "NAME=REGEX" to the request, in place of any definition of that name that it had.
 * Fails on a regex that does not compile. */
bool metric_regex_define(json_t *request, const struct strv *flags, struct error *err);

/* Whether it compiles. */
bool metric_regex_check(const char *name, const char *regex, struct error *err);

struct metric_regex;

/* Leaves out what does not compile. NULL if there is nothing to look for. */
struct metric_regex *metric_regex_new(const json_t *definitions);
void metric_regex_free(struct metric_regex *patterns);
DEFINE_FREEP(struct metric_regex, metric_regex_free)

/* Adds at most one point for each definition, and a gap the first time that one has to pass over a
 * line or a value. A definition with the regex of metric_label.h adds a point for each series.
 * `text` is a line as it was printed. */
void metric_regex_match(struct metric_regex *patterns, const char *text, size_t len,
                        int64_t wall_ms, struct points *out);

/* For a line that a progress bar has soon replaced. Adds only where a value stops being finite, or
 * is finite again. */
void metric_regex_match_overdrawn(struct metric_regex *patterns, const char *text, size_t len,
                                  int64_t wall_ms, struct points *out);

/* Adds the names of the definitions. */
void metric_regex_names(const struct metric_regex *patterns, struct strv *out);
