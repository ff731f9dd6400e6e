/* save_name: tells which save a path belongs to, by its name alone, so that all hosts agree.
 * Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The examples are for "run/step-20/rank1.pt". */
struct save_name {
    char *save;      /* "run/step-20"; without a step, the folder: "run/" */
    char *series;    /* "run/step-#" */
    char *role;      /* the same file in any save of the series: "run/step-#/rank1.pt" */
    char *shape;     /* and that of any rank: "run/step-#/rank#.pt" */
    size_t save_len; /* of the path, up to the end of the name with the step; 0 if none has it */
    bool is_guess;   /* a bare number is taken for a rank: "0/step-20", "model_20_0.pt" */
};

struct save_name save_name_of(const char *path, bool is_folder);
void save_name_done(struct save_name *place);

/* The series of a numbered `save`. */
char *save_name_series(const char *save);

/* Whether it has a number beside that of its save, which may then be a rank. */
bool save_name_has_rank(const char *path);

/* Whether a framework writes a file of this name on every rank. */
bool save_name_is_per_rank(const char *path);

/* The number after "rank", which may as well be LoRA's or a lone writer's; -1 if there is none. */
long save_name_named_rank(const char *path);
