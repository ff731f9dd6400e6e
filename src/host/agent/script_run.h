/* workload: an attempt's `train`, from its start to what its end means. */
#pragma once

#include "formats/logfile.h"
#include "host/agent/event_writer.h"
#include "host/input/pipe_mode.h"
#include "host/metrics/metric_recorder.h"
#include "host/sandbox/sandbox.h"
#include "host/watchdog/stall_leader.h"
#include "host/watchdog/watchdog.h"

/* The agent sets the first group of members, and leaves the rest zero. */
struct workload {
    const struct attempt *attempt;
    struct loop *loop;
    struct logfile_writer *log;
    struct reporter *reporter;
    struct crew *crew; /* NULL on one host */
    bool for_peer;     /* the stop is for another host's failure */

    struct sandbox sandbox;
    struct pipes *pipes;
    struct supervisor *supervisor; /* while it runs */
    const struct supervisor_result *result;
    struct watch *watch;
    struct gather *gather;
    struct council *council;
    struct loop_source *ticker;
    bool stopping;

    /* How it ended. */
    struct outcome outcome;
    struct mirror_ending ending;
    struct file_ids cut;
};

/* Joins a crew, before the loop next runs; NULL leaves it again. */
void workload_set_crew(struct workload *workload, struct crew *crew);

/* Blocks. Follows stage_layout. */
bool workload_prepare(struct workload *workload, struct progress *progress, struct error *err);

/* Runs the loop until all its processes are gone. Fails only if it cannot start. */
bool workload_run(struct workload *workload, struct error *err);

/* As supervisor_stop_within, for a workload that is running. */
void workload_stop(struct workload *workload, int64_t grace_ms);

/* Answers with a READING_STACKS, also when nothing is running. */
void workload_send_stacks(struct workload *workload);

void workload_say_uploading(const struct workload *workload);

void workload_done(struct workload *workload);
