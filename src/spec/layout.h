/* layout: names the files in a job's folder, which its keeper, its agents and the commands
 * share. */
#pragma once

/* In the home. */
#define LAYOUT_DEFAULT_BUCKET "store/spotter"       /* for jobs that name no place of their own */
#define LAYOUT_MODEL_BUCKET "store/spotter/_models" /* the same for jobs that run a model */
#define LAYOUT_PYTHON_CACHE "cache/python"
#define LAYOUT_INPUT_CACHE "cache/inputs"

/* In a job's folder. */
#define LAYOUT_SPEC "spec.json"
#define LAYOUT_SOURCE "source"           /* the code as it was when the job was submitted */
#define LAYOUT_PROJECT "project"         /* the same of SETTING_PROJECT_DIR */
#define LAYOUT_PYTHON "python.json"      /* see spec/python_record.h */
#define LAYOUT_STRAY "stray.json"        /* see host/agent/agent_saves.h */
#define LAYOUT_CONTROL "control"         /* a FIFO: commands to the keeper */
#define LAYOUT_KEEPER_LOCK "keeper.lock" /* held while the job has a keeper */
#define LAYOUT_AGENT_LOCK "agent.lock"   /* held while it has an agent on this machine */
#define LAYOUT_RESERVE "reserve"         /* given up to record a job's end on a full disk */
#define LAYOUT_CRASH "crash.txt"         /* the keeper's own stderr; in an attempt, the agent's */
#define LAYOUT_TERMINAL "terminal"       /* a socket, while `run --interactive` follows the job */
#define LAYOUT_TRIALS "trials"           /* a tuning job's; see spec/trial.h */
#define LAYOUT_LACKING "lacks-secrets"   /* empty; see job/record/own_variables.h */
#define LAYOUT_VARIABLES "variables"     /* a controller's; see job/record/own_variables.h */
#define LAYOUT_COMMANDS "commands"       /* for a relay: all so far, a byte each */
#define LAYOUT_STREAM_LEFT "stream-left" /* the job has ended, and its stream is not deleted */
#define LAYOUT_CAUGHT_UP "caught-up"     /* a relay touches it whenever it has all the news */
#define LAYOUT_LOGS "logs"
#define LAYOUT_KEPT "kept" /* by host: see host/attempt/kept_folder.h */

/* In an attempt's folder, beside those of its hosts. */
#define LAYOUT_ROSTER "roster.json"
#define LAYOUT_MAILBOX "mailbox" /* on a cluster */

/* In a host's folder. */
#define LAYOUT_EVENTS "events"
#define LAYOUT_MESSAGE "message"      /* the start of the script's output/message */
#define LAYOUT_VENV "python"          /* the job's own environment */
#define LAYOUT_HANDOFF "handoff.json" /* for `train`, which holds a lock on it */
#define LAYOUT_PLACE "place.json"     /* on a cluster: the Node, and the Dir there with the rest */
#define LAYOUT_UNSTORED "unstored"    /* there from the script's start until all is stored */
#define LAYOUT_FLUSHED "flushed"      /* its checkpoints are stored */
#define LAYOUT_TRAILING "trailing"    /* see host/agent/handover.h; its agent holds a lock on it */
#define LAYOUT_MERGED "merged.json"   /* on the first: the hosts whose results go in with its own */
#define LAYOUT_UPLOADS "uploads"      /* with "-model" or "-output": see store/unfinished.h */
#define LAYOUT_MOUNTS "mounts"        /* a socket for each channel that is served on demand */
#define LAYOUT_READ_ONLY_INPUTS "inputs"
#define LAYOUT_INPUT_RECORDS "input-records" /* see host/input/input_folder.h */
#define LAYOUT_STAND_INS "linked-inputs"     /* see host/input/input_links.h */

#define LAYOUT_KEEPER "keeper" /* as the name of a log, and so is the next */
#define LAYOUT_RELAY "relay"
#define LAYOUT_FIRST_HOST "algo-1"

char *layout_attempt_dir(const char *job_dir, int attempt, const char *host);
char *layout_attempt_file(const char *job_dir, int attempt, const char *host, const char *name);

/* Where a cluster's node has its working folders, given the job's SETTING_SCRATCH or NULL. */
const char *layout_scratch(const char *setting);

/* This user's input cache there. */
char *layout_node_cache(const char *scratch);

/* Each process that writes a log has its own: `writer` is a host, or LAYOUT_KEEPER. */
char *layout_log(const char *job_dir, const char *writer);

/* That of a host's agent from when the next attempt's may have begun. */
char *layout_late_log(const char *job_dir, const char *host);

/* Beside the host's log. */
char *layout_metrics(const char *job_dir, const char *host);
