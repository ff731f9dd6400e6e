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
    bool cleanup;       /* it was raised while closing, removing or reporting */
    bool repeats;       /* it came from a second try of the call that raised the one before */
    size_t frames;
    char *first_call; /* the functions of its first two frames, if they are the user's; or NULL */
};

/* All zeros is an empty one. */
struct exception_chain {
    VEC(struct exception_chain_link) links;
    char *caller; /* the function of the last frame, if that is the user's; or NULL */
};

void exception_chain_done(struct exception_chain *chain);

void exception_chain_begin(struct exception_chain *chain, enum exception_chain_joint joint);
struct exception_chain_link *exception_chain_last(struct exception_chain *chain);

/* Adds a frame to the last exception, outermost first. */
void exception_chain_add_frame(struct exception_chain *chain, json_t *frame,
                               char *const *code_dirs);

/* Gives the fault its cause, place and role. False if no exception was named. */
bool exception_chain_explain(const struct exception_chain *chain, struct fault *fault,
                             char *const *code_dirs);
