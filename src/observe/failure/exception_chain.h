/* chain: the exceptions of one traceback, and which of them is the cause. Pure. */
#pragma once

#include "observe/failure/fault.h"

/* How an exception is joined to the one printed before it. */
enum chain_joint {
    JOINT_NONE,
    JOINT_CAUSED,  /* "direct cause" */
    JOINT_DURING,  /* "During handling" */
    JOINT_INNER,   /* the one before only carries it: a worker's, or the first of a group */
    JOINT_SIBLING, /* a later one of a group */
};

struct chain_link {
    enum chain_joint joint;
    struct buf message; /* "Type: message"; empty until that line has come */
    json_t *frame;      /* the deepest of the user's, or NULL */
    bool cleanup;       /* it was raised while closing or removing something */
};

/* All zeros is an empty one. */
struct chain {
    VEC(struct chain_link) links;
};

void chain_done(struct chain *chain);

void chain_begin(struct chain *chain, enum chain_joint joint);
struct chain_link *chain_last(struct chain *chain);

/* Gives the fault its cause, place and role. False if no exception was named. */
bool chain_explain(const struct chain *chain, struct fault *fault, char *const *code_dirs);
