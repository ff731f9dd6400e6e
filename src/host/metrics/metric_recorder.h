/* metric_recorder: fills a host's metric file while its script runs, from the output, from event
 * files and from the kernel's counters. No failure here harms the job: each costs a warning. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/process/supervisor.h"

struct metric_recorder;

/* Blocks, so call it on a worker; all the rest is for the loop's thread. */
struct metric_recorder *metric_recorder_new(const struct attempt *attempt);
void metric_recorder_free(struct metric_recorder *recorder);

/* `env` is what the supervisor's command was given. */
void metric_recorder_start(struct metric_recorder *recorder, struct loop *loop,
                           struct supervisor *supervisor, const struct strv *env);
void metric_recorder_output(struct metric_recorder *recorder, int fd, const char *data, size_t len);

/* Event files are read from here on. `started_ns` is by clock_file_ns. */
void metric_recorder_script_started(struct metric_recorder *recorder, int64_t started_ns);

/* Comes before the supervisor is freed. */
void metric_recorder_script_ended(struct metric_recorder *recorder);

/* The time that is left belongs to the checkpoints: metric_recorder_finish, now or later, gets a
 * moment. */
void metric_recorder_yield(struct metric_recorder *recorder);

/* Runs the loop until all that the script has left is in the file, for some seconds at most. */
void metric_recorder_finish(struct metric_recorder *recorder, bool hurry);
