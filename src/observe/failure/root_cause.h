/* root_cause: decides which of a failed job's faults is the cause. Pure. */
#pragma once

#include "observe/failure/error_line.h"
#include "observe/failure/fault.h"
#include "sys/proc.h"

struct root_cause {
    const struct fault *cause;   /* an effect if nothing better was seen; NULL if nothing was */
    const struct fault *dump;    /* faulthandler's view of the same end, or NULL */
    const struct fault *suspect; /* printed shortly before an end that says nothing, or NULL */
    struct origin origin;        /* of the cause, with what a launcher adds */
    bool words_lead;             /* the program's last words came after the suspect */
    bool words_trail;            /* one line followed the cause, and may be another reason */
};

/* If the job died by a signal, that must be the last of the faults. `words` are the
 * program's last. */
struct root_cause root_cause_find(const struct faults *faults, struct proc_status status,
                                  const struct error_line *words);

/* For a script that exited with 0 at `end_ms`: the crash that it did not go on from, or NULL. */
const struct fault *root_cause_swallowed(const struct faults *faults, int64_t end_ms);

/* Whether the fault follows from another, given all that was seen. */
bool root_cause_is_effect(const struct faults *faults, const struct fault *fault);
