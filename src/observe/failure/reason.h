/* reason: builds a failure's reason, and adds the kernel's evidence to it. Pure. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

#define REASON_UNKNOWN "cause unknown, only its effect was seen"

/* What the failure looks like, which decides whether evidence explains it. */
enum reason_sign {
    SIGN_KILLED = 1 << 0, /* a process was killed or lost */
    SIGN_MEMORY = 1 << 1, /* the scheduler says that memory ran out */
    SIGN_WRITE = 1 << 2,  /* a write failed, or SIGBUS came */
    SIGN_SHARED = 1 << 3, /* it has to do with shared memory */
};

/* The reason is DIAGNOSER_PREFIX, the cause, where it happened in brackets, and the notes. */
struct reason {
    const char *kind;
    unsigned signs;
    struct buf cause;
    struct buf where;
    struct buf notes;
    char *hint;
    json_t *others;
};

void reason_done(struct reason *reason);

void reason_put_first(struct reason *reason, const char *kind, const char *text);

/* `evidence` is from oom_and_disk_findings, or NULL. */
void reason_weigh(struct reason *reason, const json_t *evidence);

/* Sets the diagnosis's Reason, Cause, Kind, Hint and Others. */
void reason_publish(const struct reason *reason, json_t *diagnosis);

/* So that a phrase can be finished with another host's evidence. `saved` must outlive the phrase.
 */
json_t *reason_save(const struct reason *reason);
struct reason reason_load(const json_t *saved);

/* Valid UTF-8, which ends in an ellipsis if it had more characters than that. */
json_t *reason_cut(const char *text, size_t characters);
