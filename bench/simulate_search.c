/* Runs a tuning job's decisions without jobs, for bench/search.py.
 *
 * The first line of stdin is a CreateHyperParameterTuningJob request. For each trial this prints
 * its values and the time that their choice took. It then reads the trial's results, a line each,
 * and answers each with "go" or "cut". An empty line ends a trial, and NaN fails it. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "job/tuning/sweep.h"

static bool read_line(char **line)
{
    size_t capacity = 0;
    free(TAKE(*line));
    fflush(stdout);
    return getline(line, &capacity, stdin) > 1;
}

static void play_trial(struct sweep *sweep, struct trial *trial)
{
    SCOPED(freep) char *line = NULL;
    while (!trial->is_partial && read_line(&line)) {
        curve_add(&trial->curve, strtod(line, NULL));
        SCOPED(sweep_action_done) struct sweep_action action = sweep_step(sweep, 0);
        trial->is_partial = action.what == SWEEP_CUT;
        puts(trial->is_partial ? "cut" : "go");
    }
    trial->status = trial->is_partial ? JOB_STOPPED : JOB_COMPLETED;
}

int main(void)
{
    SCOPED(freep) char *line = NULL;
    SCOPED_JSON json_t *request = NULL;
    SCOPED(sweep_done) struct sweep sweep = {0};
    struct error err = {.text = "there is no request"};
    if (!read_line(&line) || !json_parse(line, strlen(line), &request, &err) ||
        !tuning_read(&sweep.tuning, request, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    for (;;) {
        int64_t began_ns = clock_wall_ns();
        SCOPED(sweep_action_done) struct sweep_action action = sweep_step(&sweep, 0);
        if (action.what != SWEEP_START) {
            return action.status == JOB_COMPLETED ? EXIT_SUCCESS : EXIT_FAILURE;
        }
        SCOPED(freep) char *values = json_compact(action.values);
        printf("[%s, %f]\n", values, (double)(clock_wall_ns() - began_ns) / MILLISECOND_NS);
        size_t number = sweep.trials.all.len + 1;
        VEC_PUSH(&sweep.trials.all,
                 (struct trial){number, xstrdup(""), .values = TAKE(action.values)});
        play_trial(&sweep, &sweep.trials.all.items[number - 1]);
    }
}
