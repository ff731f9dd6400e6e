/* exception_chain: holds the exceptions of one traceback, and finds the cause among them. Pure. */
#pragma once

#include "observe/failure/fault.h"

/* How an exception is joined to the one printed before it. */
enum exception_chain_joint {
    JOINT_NONE,
    JOINT_CAUSED,  /* "direct cause" */
    JOINT_DURING,  /* "During handling" */
    JOINT_INNER,   /* the one before only carries it: a worker's, or the first of a group */
    JOINT_SIBLING, /* a later one of a group */
};

struct exception_chain_link {
    enum exception_chain_joint joint;
    struct buf message; /* "Type: message"; empty until that line has come */
    json_t *frame;      /* the deepest of the user's, or NULL */
    bool cleanup;       /* it was raised while closing or removing something */
};

/* All zeros is an empty one. */
struct exception_chain {
    VEC(struct exception_chain_link) links;
};

void exception_chain_done(struct exception_chain *chain);

void exception_chain_begin(struct exception_chain *chain, enum exception_chain_joint joint);
struct exception_chain_link *exception_chain_last(struct exception_chain *chain);

/* Gives the fault its cause, place and role. False if no exception was named. */
bool exception_chain_explain(const struct exception_chain *chain, struct fault *fault,
                             char *const *code_dirs);
