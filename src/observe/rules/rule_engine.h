/* rule_engine: gives each of a job's Debugger rules its status, from the job's numbers. Pure. Each
 * host's points are judged by themselves and as they come, so the same points give the same
 * statuses however they are batched. */
#pragma once

#include "formats/metricfile.h"
#include "spec/spec.h"

enum rule_state { RULE_IN_PROGRESS, RULE_NO_ISSUES, RULE_ISSUES_FOUND, RULE_ERROR };

/* Only one that is in progress ever changes. */
struct rule_result {
    enum rule_state status;
    char *details; /* NULL while it is in progress */
    bool stops;    /* the job, if it finds issues */
};

struct rule_engine;

/* `spec` must outlive it. */
struct rule_engine *rule_engine_new(const struct spec *spec);
void rule_engine_free(struct rule_engine *rules);

/* As a metrics_visitor gets them; the name must outlive the rules. */
void rule_engine_point(struct rule_engine *rules, size_t number, size_t host,
                       const struct metric_point *point);

/* The watchdog has found a stall, which has lasted this long. */
void rule_engine_stall(struct rule_engine *rules, const char *summary, int64_t silence_ms);

/* Some values never reached the rules, so none that judges values can say that all was well. */
void rule_engine_gap(struct rule_engine *rules);

/* Settles every rule. `trained` says whether the script ever ran. */
void rule_engine_conclude(struct rule_engine *rules, bool trained);

/* In the order of the spec's rules. */
const struct rule_result *rule_engine_result(const struct rule_engine *rules, size_t index);

const char *rule_state_name(enum rule_state status);
