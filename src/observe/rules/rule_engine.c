#include "observe/rules/rule_engine.h"

#include <inttypes.h>
#include <math.h>

#include "base/str.h"
#include "base/units.h"
#include "observe/rules/loss_checks.h"
#include "observe/text/loss_name.h"

enum { MAX_LOSSES_PER_HOST = 256 };

#define HOW_TO_REPORT                                                                              \
    "write it to TensorBoard or define a metric for it, and if its name does not say so, choose "  \
    "it with tensor_regex"

struct series {
    struct checked_loss loss; /* its curve is empty unless it is among its host's losses */
    struct loss_name meaning;
    enum metric_source source;
    size_t host;
    uint32_t chosen; /* a bit for each rule that looks at it */
    bool has_curve;
};

struct host {
    VEC(struct series *) losses;
    int64_t arrivals;
};

struct entry {
    struct rule_config rule;
    struct rule_result result;
    const char *met;         /* a series that it could use */
    const char *judged;      /* one that it has had enough of */
    const char *passed_over; /* one that it had no room for */
    const char *has_hole;    /* one with values that it could not compare */
};

struct rule_engine {
    const struct spec *spec;
    VEC(struct entry) entries;
    VEC(struct series *) series; /* by number; NULL where there is nothing to look at */
    struct host *hosts;
    bool has_gap;
};

static void settle(struct entry *entry, enum rule_state status, char *details)
{
    entry->result.status = status;
    entry->result.details = details;
}

static bool is_open(const struct entry *entry)
{
    return entry->result.status == RULE_IN_PROGRESS;
}

struct rule_engine *rule_engine_new(const struct spec *spec)
{
    struct rule_engine *rules = xmalloc(sizeof(*rules));
    *rules =
        (struct rule_engine){.spec = spec, .hosts = xcalloc(spec->hosts.len, sizeof(struct host))};
    size_t i;
    const json_t *config;
    json_array_foreach(json_object_get(spec->request, RULE_CONFIG_CONFIGURATIONS), i, config) {
        struct entry entry = {0};
        struct error err;
        if (!rule_config_parse(&entry.rule, config, spec, &err)) {
            settle(&entry, RULE_ERROR, xstrdup(err.text));
        }
        entry.result.stops = entry.rule.stops;
        VEC_PUSH(&rules->entries, entry);
    }
    return rules;
}

void rule_engine_free(struct rule_engine *rules)
{
    if (!rules) {
        return;
    }
    VEC_EACH(entry, &rules->entries) {
        rule_config_done(&entry->rule);
        free(entry->result.details);
    }
    VEC_EACH(series, &rules->series) {
        if (*series) {
            loss_curve_done(&(*series)->loss.curve);
            loss_name_done(&(*series)->meaning);
            free(*series);
        }
    }
    for (size_t i = 0; i < rules->spec->hosts.len; i++) {
        free(rules->hosts[i].losses.items);
    }
    free(rules->entries.items);
    free(rules->series.items);
    free(rules->hosts);
    free(rules);
}

static uint32_t bit_of(const struct rule_engine *rules, const struct entry *entry)
{
    return UINT32_C(1) << (entry - rules->entries.items);
}

/* As on SageMaker, patterns and collections add up. */
static bool chooses(const struct rule_config *rule, const struct series *series)
{
    const struct strv *collections = &rule->collection_names;
    bool by_default = rule->tensor_regex.len == 0 && rule->use_losses_collection;
    bool only_losses = rule->kind != RULE_CONFIG_EXPLODING ||
                       (collections->len == 1 && strv_has(collections, "losses"));
    return rule->kind != RULE_CONFIG_STALLED &&
           (rule_config_matches(rule, series->loss.name) ||
            ((by_default || collections->len > 0) && (series->meaning.is_loss || !only_losses)));
}

static struct series *meet(struct rule_engine *rules, size_t host, const struct metric_point *point)
{
    struct series *series = xmalloc(sizeof(*series));
    *series = (struct series){.loss.name = point->name, .source = point->source, .host = host};
    loss_name_init(&series->meaning, point->name);
    struct host *owner = &rules->hosts[host];
    VEC_EACH(entry, &rules->entries) {
        bool needs_curve = entry->rule.kind != RULE_CONFIG_EXPLODING;
        if (!is_open(entry) || !chooses(&entry->rule, series)) {
            continue;
        }
        if (needs_curve && owner->losses.len >= MAX_LOSSES_PER_HOST) {
            entry->passed_over = entry->passed_over ?: point->name;
        } else {
            series->chosen |= bit_of(rules, entry);
            series->has_curve |= needs_curve;
        }
    }
    if (series->has_curve) {
        VEC_PUSH(&owner->losses, series);
    }
    return series;
}

static void fire(const struct rule_engine *rules, struct entry *entry, size_t host,
                 struct buf *seen)
{
    if (rules->spec->hosts.len > 1) {
        buf_printf(seen, " (on %s)", rules->spec->hosts.items[host]);
    }
    settle(entry, RULE_ISSUES_FOUND, buf_take(seen));
}

static void judge_value(const struct rule_engine *rules, struct entry *entry, size_t host,
                        const struct metric_point *point)
{
    entry->judged = point->name;
    if (isfinite(point->value) || (entry->rule.only_nan && !isnan(point->value))) {
        return;
    }
    struct buf seen = {0};
    buf_printf(&seen, "%s was %s", point->name, isnan(point->value) ? "NaN" : "infinite");
    if (point->step != METRIC_NO_STEP) {
        buf_printf(&seen, " at step %" PRId64, point->step);
    }
    fire(rules, entry, host, &seen);
}

/* The training loss that goes with a validation loss: one of like name, or the only one that the
 * user's pattern chose. */
static const struct series *training_side(const struct rule_engine *rules,
                                          const struct entry *entry,
                                          const struct series *validation)
{
    const struct series *other = NULL;
    size_t chosen = 0;
    VEC_EACH(item, &rules->hosts[validation->host].losses) {
        const struct series *series = *item;
        if (!(series->chosen & bit_of(rules, entry)) || series->source != validation->source) {
            continue;
        }
        chosen++;
        if (!series->meaning.is_validation) {
            if (str_eq(series->meaning.stem, validation->meaning.stem)) {
                return series;
            }
            other = series;
        }
    }
    return chosen == 2 && entry->rule.tensor_regex.len > 0 ? other : NULL;
}

/* Within one evaluation nothing is learned, so validation counts only if it is asked for, or is
 * all there is. */
static bool suits_mode(const struct rule_engine *rules, const struct entry *entry,
                       const struct series *series)
{
    if (!str_eq(entry->rule.mode, "GLOBAL")) {
        return series->meaning.is_validation == str_eq(entry->rule.mode, "EVAL");
    }
    VEC_EACH(other, &rules->hosts[series->host].losses) {
        if (((*other)->chosen & bit_of(rules, entry)) && !(*other)->meaning.is_validation) {
            return !series->meaning.is_validation;
        }
    }
    return true;
}

static void judge_loss(const struct rule_engine *rules, struct entry *entry,
                       const struct series *series, bool final)
{
    const struct rule_config *rule = &entry->rule;
    const struct checked_loss *loss = &series->loss;
    SCOPED(buf_done) struct buf seen = {0};
    enum loss_check symptom;
    if (rule->kind == RULE_CONFIG_LOSS_NOT_DECREASING) {
        if (!suits_mode(rules, entry, series)) {
            return;
        }
        symptom = loss_checks_not_decreasing(rule, loss, final, &seen);
    } else {
        const struct series *side = training_side(rules, entry, series);
        const struct checked_loss *training = side ? &side->loss : NULL;
        if (!series->meaning.is_validation || (rule->kind == RULE_CONFIG_OVERFIT && !training)) {
            return;
        }
        if (final && (loss->curve.has_hole || (training && training->curve.has_hole))) {
            entry->has_hole = loss->curve.has_hole ? loss->name : training->name;
        }
        symptom = rule->kind == RULE_CONFIG_OVERFIT
                      ? loss_checks_overfit(rule, training, loss, final, &seen)
                      : loss_checks_overtraining(rule, training, loss, final, &seen);
    }
    entry->met = loss->name;
    entry->judged = entry->judged ?: symptom == LOSS_CHECKS_UNKNOWN ? NULL : loss->name;
    if (symptom == LOSS_CHECKS_PRESENT) {
        fire(rules, entry, series->host, &seen);
    }
}

/* Looks at what depends on the series that has `changed`; with NULL, at all for the last time. */
static void judge_host(const struct rule_engine *rules, struct entry *entry, size_t host,
                       const struct series *changed)
{
    VEC_EACH(item, &rules->hosts[host].losses) {
        const struct series *series = *item;
        bool affected = !changed || series == changed ||
                        (entry->rule.kind != RULE_CONFIG_LOSS_NOT_DECREASING &&
                         str_eq(series->meaning.stem, changed->meaning.stem));
        if (affected && is_open(entry) && (series->chosen & bit_of(rules, entry))) {
            judge_loss(rules, entry, series, !changed);
        }
    }
}

void rule_engine_point(struct rule_engine *rules, size_t number, size_t host,
                       const struct metric_point *point)
{
    if (point->source == METRIC_SYSTEM) {
        return;
    }
    while (rules->series.len <= number) {
        VEC_PUSH(&rules->series, NULL);
    }
    struct series *series = rules->series.items[number] ?: meet(rules, host, point);
    rules->series.items[number] = series;
    bool grown = series->has_curve &&
                 loss_curve_add(&series->loss.curve, point, rules->hosts[host].arrivals++);
    VEC_EACH(entry, &rules->entries) {
        if (!is_open(entry) || !(series->chosen & bit_of(rules, entry))) {
            continue;
        }
        if (entry->rule.kind == RULE_CONFIG_EXPLODING) {
            judge_value(rules, entry, host, point);
        } else if (grown) {
            judge_host(rules, entry, host, series);
        }
    }
}

void rule_engine_stall(struct rule_engine *rules, const char *summary, int64_t silence_ms)
{
    VEC_EACH(entry, &rules->entries) {
        const struct rule_config *rule = &entry->rule;
        if (is_open(entry) && rule->kind == RULE_CONFIG_STALLED &&
            silence_ms >= rule->threshold_ms) {
            settle(
                entry, RULE_ISSUES_FOUND,
                xasprintf("%s; the threshold is %s", summary, units_time(rule->threshold_ms).text));
        }
    }
}

void rule_engine_gap(struct rule_engine *rules)
{
    rules->has_gap = true;
}

static char *what_was_lacking(const struct entry *entry)
{
    static const char *const needs[] = {
        [RULE_CONFIG_LOSS_NOT_DECREASING] = "loss",
        [RULE_CONFIG_EXPLODING] = "scalar",
        [RULE_CONFIG_OVERFIT] = "pair of losses like train_loss and val_loss",
        [RULE_CONFIG_OVERTRAINING] = "validation loss like val_loss",
    };
    const struct rule_config *rule = &entry->rule;
    if (entry->met && rule->kind == RULE_CONFIG_LOSS_NOT_DECREASING) {
        return xasprintf("%s was too short to judge: the rule needs %d values, over num_steps "
                         "(%" PRId64 ") steps",
                         entry->met, LOSS_CURVE_MIN_FIT, rule->num_steps);
    }
    if (entry->met) {
        return xasprintf("%s was too short to judge: the rule needs %" PRId64 " evaluations%s",
                         entry->met, MAX(rule->patience, LOSS_CURVE_MIN_FIT),
                         rule->start_step > 0 ? " after start_step" : "");
    }
    return xasprintf("the job reported no %s%s", needs[rule->kind],
                     rule->tensor_regex.len > 0 ? " that tensor_regex matches"
                                                : "; " HOW_TO_REPORT);
}

static void conclude(const struct rule_engine *rules, struct entry *entry)
{
    const struct rule_config *rule = &entry->rule;
    for (size_t host = 0; rule->kind != RULE_CONFIG_EXPLODING && host < rules->spec->hosts.len;
         host++) {
        judge_host(rules, entry, host, NULL);
    }
    if (!is_open(entry)) {
        return;
    }
    if (rule->kind == RULE_CONFIG_STALLED) {
        settle(entry, RULE_NO_ISSUES,
               xasprintf("no stall of %s", units_time(rule->threshold_ms).text));
    } else if (rules->has_gap) {
        settle(entry, RULE_ERROR,
               xstrdup("some of the job's values were skipped, as its log says; the rule found "
                       "nothing in the rest"));
    } else if (entry->passed_over) {
        settle(entry, RULE_ERROR,
               xasprintf("%s was skipped, since a host has more than %d losses; choose fewer with "
                         "tensor_regex",
                         entry->passed_over, MAX_LOSSES_PER_HOST));
    } else if (entry->has_hole) {
        settle(
            entry, RULE_ERROR,
            xasprintf("some values of %s were NaN or infinite; the rule found nothing in the rest",
                      entry->has_hole));
    } else if (!entry->judged) {
        settle(entry, RULE_ERROR, what_was_lacking(entry));
    } else if (rule->kind == RULE_CONFIG_EXPLODING) {
        settle(entry, RULE_NO_ISSUES,
               xasprintf("no scalar was NaN%s", rule->only_nan ? "" : " or infinite"));
    } else {
        settle(entry, RULE_NO_ISSUES, xasprintf("no clear sign of it in %s", entry->judged));
    }
}

void rule_engine_conclude(struct rule_engine *rules, bool trained)
{
    VEC_EACH(entry, &rules->entries) {
        if (is_open(entry) && !trained && !entry->judged) {
            settle(entry, RULE_ERROR, xstrdup("the job ended before its script had started"));
        } else if (is_open(entry)) {
            conclude(rules, entry);
        }
    }
}

const struct rule_result *rule_engine_result(const struct rule_engine *rules, size_t index)
{
    return &rules->entries.items[index].result;
}

const char *rule_state_name(enum rule_state status)
{
    static const char *const names[] = {
        [RULE_IN_PROGRESS] = "InProgress",
        [RULE_NO_ISSUES] = "NoIssuesFound",
        [RULE_ISSUES_FOUND] = "IssuesFound",
        [RULE_ERROR] = "Error",
    };
    return names[status];
}
