/* show_trials: prints a tuning job's trials as a table, the running ones and then the best. */
#pragma once

#include "job/status/trial_list.h"

/* On stdout, with at most `most_rows` trials. Returns how many lines it took. */
int show_trials(const struct trial_list *list, size_t most_rows);

/* Draws it below the cursor of a live terminal, and leaves the cursor where it was. */
void show_trials_draw(const struct trial_list *list);
void show_trials_erase(void);

/* Says on stderr which trial was the best, with what, and where its model is. */
void show_trials_best(const struct job *job);
