#include "job/tuning/sweep.h"

#include <math.h>

#include "base/str.h"
#include "observe/metrics/metric_label.h"

enum {
    FIRST_FAILURES = 5, /* with no score at all, after which the script is taken not to work */
    FIRST_SILENCES = 2, /* likewise, of trials that completed and never reported the objective */
    LEAST_STREAK = 10,
    DEFINITION_TRIALS = 5, /* that each definition gets before the best one is favoured */
};

/* Later failures in a row end the search once they are this unlikely by the rate before them. */
#define STREAK_CHANCE 1e-6

struct tally {
    size_t running;
    size_t scored;
    size_t unscored;
    size_t silent;
    size_t streak; /* of unscored trials since the last scored one */
    bool has_hope; /* a running trial has reported a finite value */
    const struct trial *last_unscored;
};

void sweep_done(struct sweep *sweep)
{
    tuning_done(&sweep->tuning);
    trials_done(&sweep->trials);
    trials_done(&sweep->earlier);
}

void sweep_action_done(struct sweep_action *action)
{
    json_decref(action->values);
    free(action->message);
}

static struct tally count_trials(const struct trials *trials)
{
    struct tally tally = {0};
    VEC_EACH(trial, &trials->all) {
        if (!trial_has_ended(trial)) {
            tally.running++;
            tally.has_hope |= trial->curve.last.step > 0 && isfinite(trial->curve.last.value);
        } else if (trial_has_score(trial)) {
            tally.scored++;
            tally.streak = 0;
        } else {
            tally.unscored++;
            tally.streak++;
            tally.silent += trial->status == JOB_COMPLETED && trial->curve.last.step == 0;
            tally.last_unscored = trial;
        }
    }
    return tally;
}

/* Failures end sooner than good trials do. So this only holds new trials back, and ends the search
 * once the running ones have failed too. */
static bool looks_broken(const struct tally *tally)
{
    if (tally->scored == 0) {
        return !tally->has_hope &&
               (tally->unscored >= FIRST_FAILURES || tally->silent >= FIRST_SILENCES);
    }
    size_t failed_before = tally->unscored - tally->streak;
    double rate = (double)(failed_before + 1) / (double)(failed_before + tally->scored + 2);
    return tally->streak >= LEAST_STREAK && pow(rate, (double)tally->streak) < STREAK_CHANCE;
}

static char *explain_unscored(const struct sweep *sweep, const struct trial *trial)
{
    const struct tuning_definition *definition =
        &sweep->tuning.definitions.items[trial->definition];
    if (trial->status == JOB_FAILED) {
        return xasprintf("%s; in %s", trial->reason ?: "it failed", trial->name);
    }
    if (trial->curve.last.step > 0) {
        return xasprintf("%s was not finite at the end of %s", definition->metric, trial->name);
    }
    if (trial->status == JOB_STOPPED) {
        return xasprintf("%s was stopped before it had reported %s", trial->name,
                         definition->metric);
    }
    return xasprintf("%s completed and never reported %s; compare 'spotter logs %s' with the "
                     "metric's regex: %s",
                     trial->name, definition->metric, trial->name, definition->regex);
}

static struct sweep_action fail(const struct sweep *sweep, const struct tally *tally)
{
    SCOPED(freep) char *cause = explain_unscored(sweep, tally->last_unscored);
    char *message = tally->scored > 0
                        ? xasprintf("the last %zu trials gave no result: %s", tally->streak, cause)
                        : xasprintf("no trial of %zu gave a result: %s", tally->unscored, cause);
    return (struct sweep_action){SWEEP_END, .status = JOB_FAILED, .message = message};
}

static bool has_exact_values(const struct sweep *sweep, size_t definition)
{
    VEC_EACH(trial, &sweep->trials.all) {
        if (trial->definition == definition && trial->curve.last.step > 0 &&
            trial->stand_ins.len == 0) {
            return true;
        }
    }
    return false;
}

void sweep_drop_stand_ins(struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->tuning.definitions.len; i++) {
        bool has_exact = has_exact_values(sweep, i);
        VEC_EACH(trial, &sweep->trials.all) {
            if (has_exact && trial->definition == i && trial->stand_ins.len > 0) {
                trial_drop_curve(trial);
            }
        }
    }
}

/* Adds the series that the objective may mean, if there are several. A trial that is still running,
 * or has failed, may not have come to the exact name. Between two trials only the phases are
 * compared, since the rest of a name may be a run's folder or a tuned value. */
static void find_rivals(const struct sweep *sweep, size_t definition, struct strv *out)
{
    const char *first = NULL;
    VEC_EACH(trial, &sweep->trials.all) {
        if (trial->definition != definition || !trial_has_ended(trial) ||
            trial->status == JOB_FAILED || trial->stand_ins.len == 0) {
            continue;
        }
        if (trial->stand_ins.len > 1) {
            strv_extend(out, trial->stand_ins.items);
            return;
        }
        char *name = trial->stand_ins.items[0];
        const char *phase = metric_label_phase(name);
        first = first ?: phase ? name : NULL;
        if (phase && phase != metric_label_phase(first)) {
            strv_add(out, first);
            strv_add(out, name);
            return;
        }
    }
}

/* Why it is not clear which series to optimise, or NULL. */
static char *explain_ambiguity(const struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->tuning.definitions.len; i++) {
        SCOPED(strv_done) struct strv names = {0};
        find_rivals(sweep, i, &names);
        if (names.len > 0 && !has_exact_values(sweep, i)) {
            strv_sort(&names);
            SCOPED(freep) char *list = strv_join(&names, "' or '");
            struct buf text = {0};
            buf_printf(&text, "'%s' may be '%s'; name one of them, as in --%s ",
                       sweep->tuning.definitions.items[i].metric, list,
                       sweep->tuning.stop.sign < 0 ? "maximize" : "minimize");
            str_add_shell_word(&text, names.items[names.len - 1]);
            return buf_take(&text);
        }
    }
    return NULL;
}

/* Why the running trials are to be stopped, or NULL. */
static const char *find_interruption(const struct sweep *sweep, const struct trial *best,
                                     int64_t elapsed_ms)
{
    const struct tuning *tuning = &sweep->tuning;
    double sign = tuning->stop.sign;
    return sweep->is_stopping ? "The search was stopped"
           : best && !best->is_partial && sign * best->curve.last.value <= sign * tuning->target
               ? "A trial has reached the target"
           : elapsed_ms >= tuning->max_run_ms ? "The search has reached its time limit"
                                              : NULL;
}

/* Why no further trial is to start, or NULL. */
static const char *find_completion(const struct sweep *sweep, const struct trial *best)
{
    size_t since_best = 0;
    for (size_t i = best ? best->number : SIZE_MAX; i < sweep->trials.all.len; i++) {
        since_best += trial_has_ended(&sweep->trials.all.items[i]);
    }
    size_t patience = sweep->tuning.patience;
    return sweep->trials.all.len >= sweep->tuning.max_trials ? "All trials have run"
           : patience > 0 && since_best >= patience
               ? "The last trials have brought no better result"
           : sweep->has_converged ? "The search has converged"
                                  : NULL;
}

struct curves {
    VEC(struct early_stop_trial) all;
};

static void curves_done(struct curves *curves)
{
    free(curves->all.items);
}

/* Trials of other definitions learn at another pace. */
static struct curves curves_of(const struct trials *trials, size_t definition)
{
    struct curves curves = {0};
    VEC_EACH(trial, &trials->all) {
        if (trial->definition == definition) {
            bool is_whole = trial_has_score(trial) && !trial->is_partial;
            VEC_PUSH(&curves.all, (struct early_stop_trial){&trial->curve, is_whole});
        }
    }
    return curves;
}

static bool is_to_be_cut(const struct sweep *sweep, struct trial *trial)
{
    int64_t judged_step = TAKE_AND_SET(trial->judged_step, trial->curve.last.step);
    if (sweep->tuning.stop.rule == EARLY_STOP_OFF || judged_step == trial->judged_step) {
        return trial->has_overrun;
    }
    SCOPED(curves_done) struct curves curves = curves_of(&sweep->trials, trial->definition);
    return trial->has_overrun || early_stop_is_due(&sweep->tuning.stop, &trial->curve, judged_step,
                                                   curves.all.items, curves.all.len);
}

/* The one with the fewest trials, but in a search that learns, every other time the best one. */
static size_t choose_definition(const struct sweep *sweep, const struct trial *best)
{
    const struct tuning *tuning = &sweep->tuning;
    size_t chosen = 0;
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; i < tuning->definitions.len; i++) {
        size_t count = 0;
        VEC_EACH(trial, &sweep->trials.all) {
            count += trial->definition == i;
        }
        bool is_spent = tuning->method == SUGGEST_GRID &&
                        (double)count >= space_size(&tuning->definitions.items[i].space);
        if (count < fewest && !is_spent) {
            fewest = count;
            chosen = i;
        }
    }
    bool favours = tuning->method == SUGGEST_BAYES && best && fewest >= DEFINITION_TRIALS &&
                   sweep->trials.all.len % 2 == 0;
    return favours ? best->definition : chosen;
}

struct history {
    VEC(struct suggest_trial) trials;
    double *points;
};

static void history_done(struct history *history)
{
    free(history->trials.items);
    free(history->points);
}

static void add_history(struct history *history, const struct sweep *sweep,
                        const struct trials *trials, size_t definition)
{
    const struct space *space = &sweep->tuning.definitions.items[definition].space;
    const struct early_stop *stop = &sweep->tuning.stop;
    SCOPED(curves_done) struct curves curves = curves_of(trials, definition);
    VEC_EACH(trial, &trials->all) {
        double *point = history->points + history->trials.len * space->ranges.len;
        if (trial->definition != definition || !space_locate(space, trial->values, point)) {
            continue;
        }
        double loss = !trial_has_ended(trial)   ? NAN
                      : !trial_has_score(trial) ? INFINITY
                      : trial->is_partial && sweep->tuning.method == SUGGEST_BAYES
                          ? early_stop_extend(stop, &trial->curve, curves.all.items, curves.all.len)
                          : stop->sign * trial->curve.last.value;
        VEC_PUSH(&history->trials, (struct suggest_trial){point, loss});
    }
}

/* Returns NULL if the search turns out to have converged. */
static json_t *choose_values(struct sweep *sweep, size_t definition)
{
    const struct tuning *tuning = &sweep->tuning;
    const struct space *space = &tuning->definitions.items[definition].space;
    size_t most = sweep->earlier.all.len + sweep->trials.all.len + 1;
    SCOPED(history_done)
    struct history history = {.points = xcalloc(most * space->ranges.len, sizeof(double))};
    if (tuning->method != SUGGEST_GRID) {
        add_history(&history, sweep, &sweep->earlier, definition);
    }
    add_history(&history, sweep, &sweep->trials, definition);
    double *point = history.points + history.trials.len * space->ranges.len;
    const struct suggest_request request = {tuning->method, space, tuning->seed + definition,
                                            history.trials.items, history.trials.len};
    sweep->has_converged =
        suggest(&request, point) && tuning->ends_on_convergence && sweep->trials.all.len > 0;
    return sweep->has_converged ? NULL : space_values(space, point);
}

struct sweep_action sweep_step(struct sweep *sweep, int64_t elapsed_ms)
{
    sweep_drop_stand_ins(sweep);
    const struct trial *best = trials_best(&sweep->trials, sweep->tuning.stop.sign);
    SCOPED(freep) char *ambiguity = sweep->is_stopping ? NULL : explain_ambiguity(sweep);
    const char *interruption = ambiguity ?: find_interruption(sweep, best, elapsed_ms);
    VEC_EACH(trial, &sweep->trials.all) {
        if (trial->status == JOB_IN_PROGRESS && (interruption || is_to_be_cut(sweep, trial))) {
            trial->status = JOB_STOPPING;
            return (struct sweep_action){interruption ? SWEEP_STOP : SWEEP_CUT, .trial = trial};
        }
    }
    const struct tally tally = count_trials(&sweep->trials);
    const char *ending = interruption ?: find_completion(sweep, best);
    bool is_broken = !interruption && looks_broken(&tally);
    bool wants_more = !ending && !is_broken;
    if (wants_more && !sweep->is_held && tally.running < sweep->tuning.max_parallel) {
        size_t definition = choose_definition(sweep, best);
        json_t *values = choose_values(sweep, definition);
        return values
                   ? (struct sweep_action){SWEEP_START, .definition = definition, .values = values}
                   : sweep_step(sweep, elapsed_ms);
    }
    if (tally.running > 0 || wants_more) {
        return (struct sweep_action){SWEEP_WAIT, .trial = NULL};
    }
    if (ambiguity) {
        return (struct sweep_action){SWEEP_END, .status = JOB_FAILED, .message = TAKE(ambiguity)};
    }
    if (!sweep->is_stopping && tally.last_unscored && (!best || (is_broken && !ending))) {
        return fail(sweep, &tally);
    }
    return (struct sweep_action){
        SWEEP_END, .status = best && !sweep->is_stopping ? JOB_COMPLETED : JOB_STOPPED,
        .message = xstrdup(ending)};
}
