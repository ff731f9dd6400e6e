/* rules: a job's Debugger rules, and the status that its numbers give each. Pure.
 * Each host's points are judged by themselves and as they come, so the same points give the same
 * statuses however they are batched. */
#pragma once

#include "formats/metricfile.h"
#include "spec/spec.h"

enum rule_status { RULE_IN_PROGRESS, RULE_NO_ISSUES, RULE_ISSUES_FOUND, RULE_ERROR };

/* Only one that is in progress ever changes. */
struct rule_result {
    enum rule_status status;
    char *details; /* NULL while it is in progress */
    bool stops;    /* the job, if it finds issues */
};

struct rules;

/* `spec` must outlive it. */
struct rules *rules_new(const struct spec *spec);
void rules_free(struct rules *rules);

/* As a metrics_visitor gets them; the name must outlive the rules. */
void rules_point(struct rules *rules, size_t number, size_t host, const struct metric_point *point);

/* The watchdog has found a stall, which has lasted this long. */
void rules_stall(struct rules *rules, const char *summary, int64_t silence_ms);

/* Settles every rule. `trained` says whether the script ever ran. */
void rules_conclude(struct rules *rules, bool trained);

/* In the order of the spec's rules. */
const struct rule_result *rules_result(const struct rules *rules, size_t index);

const char *rule_status_name(enum rule_status status);
