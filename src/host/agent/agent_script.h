/* agent_script: runs an attempt's `train`, and turns its end into the attempt's outcome. */
#pragma once

#include "formats/logfile.h"
#include "host/agent/agent_terminal.h"
#include "host/agent/env_listing.h"
#include "host/agent/event_writer.h"
#include "host/input/inputs.h"
#include "host/metrics/metric_recorder.h"
#include "host/runner/script_run.h"
#include "host/sandbox/sandbox.h"
#include "host/watchdog/stall_leader.h"

/* The agent sets the first group of members, and leaves the rest zero. */
struct agent_script {
    struct attempt *attempt;
    struct loop *loop;
    struct logfile_writer *log;
    struct event_writer *events;
    struct peer_group *peers; /* NULL on one host */
    bool for_peer;            /* the stop is for another host's failure */

    struct sandbox sandbox;
    struct inputs *inputs;
    struct agent_terminal *terminal;
    struct script_run *run; /* while it runs */
    struct metric_recorder *recorder;
    struct env_listing listings[2]; /* of stdout and stderr */
    struct stall_leader *leader;
    struct loop_source *ticker;
    bool stopping;
    char *input_wait;           /* what the watchdog was last told of a read that gets nothing */
    struct progress conclusion; /* of the inputs, once the script has ended */
    bool is_concluding;
    bool inputs_are_concluded;

    /* How it ended. */
    struct script_end end;
    struct mirror_ending ending;
    struct outcome outcome;
};

/* Joins a peer group, before the loop next runs; NULL leaves it again. */
void agent_script_set_peers(struct agent_script *script, struct peer_group *peers);

/* Blocks. Follows inputs_lay_out. */
bool agent_script_prepare(struct agent_script *script, struct progress *progress,
                          struct error *err);

/* Runs the loop until all its processes are gone. Fails only if it cannot start. */
bool agent_script_run(struct agent_script *script, struct error *err);

/* As script_run_stop, for a script that is running. */
void agent_script_stop(struct agent_script *script, int64_t grace_ms);

/* Answers with a FIELD_STACKS, also when nothing is running. */
void agent_script_send_stacks(struct agent_script *script);

void agent_script_say_uploading(const struct agent_script *script);

void agent_script_done(struct agent_script *script);
