/* definition: checks a pipeline's definition, and lays it out as a graph of steps. Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "spec/job_kind.h"

#define DEFINITION_NAME_CHARACTERS                                                                 \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

enum { DEFINITION_MAX_BYTES = 1 << 20, DEFINITION_MAX_STEPS = 200 };

enum step_type { STEP_JOB, STEP_MODEL, STEP_REGISTER, STEP_CONDITION, STEP_FAIL };

struct step {
    const char *name;
    json_t *json;
    enum step_type type;
    const char *label;           /* its member of an execution step's Metadata */
    const struct job_kind *kind; /* of a STEP_JOB */
    struct strv needs;           /* the steps that must succeed first */
    const char *condition;       /* the step in one of whose branches it is, or NULL */
    bool branch;                 /* the outcome that it needs of that */
    size_t depth;                /* the longest chain of steps before it */
};

struct definition {
    json_t *json;
    VEC(struct step) steps;
};

/* `definition` starts as all zeros, and needs definition_done either way. Errors name the step. */
bool definition_read(struct definition *definition, const char *text, struct error *err);
void definition_done(struct definition *definition);

const struct step *definition_find(const struct definition *definition, const char *name);

/* The typed value of each parameter, by name, from a list of Name and Value, which are text. */
bool definition_values(const struct definition *definition, const json_t *given,
                       json_t **ret_values, struct error *err);
