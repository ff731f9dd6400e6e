/* script_run: runs an attempt's `train`, and turns its end into the attempt's outcome. */
#pragma once

#include "formats/logfile.h"
#include "host/agent/event_writer.h"
#include "host/input/pipe_mode.h"
#include "host/metrics/metric_recorder.h"
#include "host/sandbox/sandbox.h"
#include "host/watchdog/stall_leader.h"
#include "host/watchdog/watchdog.h"

/* The agent sets the first group of members, and leaves the rest zero. */
struct script_run {
    const struct attempt *attempt;
    struct loop *loop;
    struct logfile_writer *log;
    struct event_writer *events;
    struct peer_group *peers; /* NULL on one host */
    bool for_peer;            /* the stop is for another host's failure */

    struct sandbox sandbox;
    struct pipe_mode *pipes;
    struct supervisor *supervisor; /* while it runs */
    const struct supervisor_result *result;
    struct watchdog *watchdog;
    struct metric_recorder *recorder;
    struct stall_leader *leader;
    struct loop_source *ticker;
    bool stopping;

    /* How it ended. */
    struct outcome outcome;
    struct mirror_ending ending;
    struct file_ids cut;
};

/* Joins a peer group, before the loop next runs; NULL leaves it again. */
void script_run_set_peers(struct script_run *script, struct peer_group *peers);

/* Blocks. Follows inputs_lay_out. */
bool script_run_prepare(struct script_run *script, struct progress *progress, struct error *err);

/* Runs the loop until all its processes are gone. Fails only if it cannot start. */
bool script_run_run(struct script_run *script, struct error *err);

/* As supervisor_stop_within, for a script that is running. */
void script_run_stop(struct script_run *script, int64_t grace_ms);

/* Answers with a FIELD_STACKS, also when nothing is running. */
void script_run_send_stacks(struct script_run *script);

void script_run_say_uploading(const struct script_run *script);

void script_run_done(struct script_run *script);
