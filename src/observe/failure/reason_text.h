/* reason_text: puts a failed job's faults and the kernel's evidence into words. Pure. */
#pragma once

#include "observe/failure/diagnoser.h"
#include "observe/failure/last_output.h"

struct reason_facts {
    const struct diagnoser_options *options;
    const struct diagnoser_end *end;
    const struct faults *faults;
    const struct origin *origins; /* of all that were heard near a fault */
    size_t origin_count;
    const struct last_output *last_output;
    int finisher; /* as diagnoser_finisher */
    int64_t now_ms;
};

/* The diagnosis that diagnoser.h describes. */
json_t *reason_text_diagnosis(const struct reason_facts *facts);

/* The notice that diagnoser.h describes, or NULL. */
json_t *reason_text_notice(const struct reason_facts *facts);
