/* fault: describes one sign of trouble in a job's output, and keeps a bounded list of them.
 * Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "observe/text/line_prefix.h"

enum {
    FAULTS_MAX = 128,
    FAULT_CAUSE_MAX_BYTES = 2048,
    FAULT_TEXT_MAX_BYTES = 32 * 1024,
    FAULT_FAR_LINES = 200, /* ordinary lines are counted only this far past the last fault */
};

enum fault_role {
    FAULT_ERROR,
    FAULT_REMARK,    /* a line that only looks like an error */
    FAULT_DEATH,     /* a process was killed by `signal` */
    FAULT_EXIT,      /* a launcher says that a process exited with `code` */
    FAULT_SCHEDULER, /* the job was ended from outside */
    /* The rest are effects: they follow from something else. */
    FAULT_TIMEOUT,
    FAULT_LOST_PEER,
    FAULT_WRAPPER,   /* a parent's complaint about its child */
    FAULT_AFTERMATH, /* part of shutting down */
    FAULT_ROLES,
};

enum fault_trait {
    TRAIT_FATAL = 1 << 0,      /* of a form that ends its process, with `code` as the status */
    TRAIT_EXCEPTION = 1 << 1,  /* it is a Python traceback */
    TRAIT_SIDE = 1 << 2,       /* in a thread or a child, which the program may outlive */
    TRAIT_LAUNCHER = 1 << 3,   /* told by a launcher, so several processes share the output */
    TRAIT_DUMP = 1 << 4,       /* written by faulthandler */
    TRAIT_STATUS = 1 << 5,     /* the script's own wait status */
    TRAIT_WRITE = 1 << 6,      /* a write failed, as it would on a full volume */
    TRAIT_SHARED = 1 << 7,     /* it has to do with shared memory */
    TRAIT_MEMORY = 1 << 8,     /* the scheduler says that memory ran out */
    TRAIT_GARBLED = 1 << 9,    /* a size so absurd that it may come from a broken collective */
    TRAIT_USAGE = 1 << 10,     /* the script refused its arguments */
    TRAIT_NO_PLACE = 1 << 11,  /* the frames show only where the news arrived */
    TRAIT_IN_PYTHON = 1 << 12, /* a dump with frames, so not of the interpreter's shutdown */
    TRAIT_LOGGED = 1 << 13,    /* it came right after a logger's line, as a caught one does */
    TRAIT_IMPORT = 1 << 14,    /* an import failed, in Python's own words, which fill one line */
    TRAIT_PROBE = 1 << 15,     /* that import was the work of a `python -c` */
};

/* The ordinary lines that one process has printed. */
struct line_tally {
    int64_t lines[2]; /* by stream */
    int64_t steps;    /* those that repeat a recent line with other numbers, as training does */
    int64_t time_ms;  /* of the last */
};

/* Ordinary lines so far: those of one process, and those of the whole job. */
struct line_counts {
    struct line_tally own;
    int64_t all;
};

struct fault {
    enum fault_role role;
    unsigned traits;
    struct origin origin;
    int process; /* mp.spawn's index, or NO_RANK */
    int signal;
    int code;
    int64_t enqueued; /* how many collectives NCCL says that the rank has started, or 0 */

    char *cause;
    char *context; /* the other end of a chain of exceptions, or NULL */
    const char *hint;
    const char *note;
    json_t *frame; /* the deepest of the user's, or NULL */
    struct buf text;
    struct fault *if_retried; /* its words if its handler got over the first exception, or NULL */

    int64_t order;
    int64_t seen_ms;                  /* when its first line came */
    int stream;                       /* 0 for stdout, 1 for stderr */
    const struct line_tally *counter; /* the running `own` of its process */
    struct line_counts before;
};

struct fault *fault_new(enum fault_role role, unsigned traits);
void fault_free(struct fault *fault);

/* These make the fault one of that role, with the cause to match. `who` may be empty. */
void fault_set_death(struct fault *fault, const char *who, int signal);
void fault_set_exit(struct fault *fault, int code);

/* Gives the fault the words and the place of its `if_retried`. */
void fault_set_retried(struct fault *fault);

/* Past the limit, the middle of the text gives way. */
void fault_add_line(struct fault *fault, const char *line);

static inline bool fault_is_effect(const struct fault *fault)
{
    return fault->role >= FAULT_TIMEOUT;
}

/* In order of their first lines. All zeros is an empty list. */
struct faults {
    VEC(struct fault *) list;
    int64_t lines; /* the running `all` */
};

/* Takes the fault. A full list drops the one that is least likely to matter. */
void faults_add(struct faults *faults, struct fault *fault);
void faults_done(struct faults *faults);

/* Whether the job went on for so long after the fault that counting stopped. */
bool faults_is_far(const struct faults *faults, const struct fault *fault);
