/* place: which save a path belongs to, going by its name alone, so that all hosts agree. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The examples are for "run/step-20/rank1.pt". */
struct place {
    char *save;      /* "run/step-20"; without a step, the folder: "run/" */
    char *series;    /* "run/step-#" */
    char *role;      /* the same file in any save of the series: "run/step-#/rank1.pt" */
    char *shape;     /* and that of any rank: "run/step-#/rank#.pt" */
    size_t save_len; /* of the path, up to the end of the name with the step; 0 if none has it */
};

struct place place_of(const char *path, bool is_folder);
void place_done(struct place *place);

/* Whether it has a number beside that of its save, which may then be a rank. */
bool place_has_rank(const char *path);

/* Whether the name is of a kind that every rank writes one of. */
bool place_is_per_rank(const char *path);
