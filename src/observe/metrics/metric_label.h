/* metric_label: finds a metric in the output by its name alone, and tells apart the series that
 * are printed under that name. For the metric "loss", the line "Val loss: 3" has a value of the
 * series "val/loss", and "epoch 2, loss: 3" has one of "loss" itself. Pure. */
#pragma once

#include <stdbool.h>

/* The regex that stands for the name in a metric definition. */
char *metric_label_regex(const char *metric);

/* The regex whose matches metric_label_series takes. It matches more than the one above, since
 * the "val" of "val/loss" may come earlier in the line. */
char *metric_label_search(const char *metric);

/* Returns the name of the series that the match at `match` belongs to, or NULL if that is none of
 * the metric's. The text from `start` on may name its phase, and the word just before the match
 * counts unless it lies before `message`, where a logger's prefix ends. */
char *metric_label_series(const char *metric, const char *start, const char *message,
                          const char *match);

/* The word such as "train" or "val" that the name starts with, as a constant, or NULL. */
const char *metric_label_phase(const char *name);
