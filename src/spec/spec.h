/* spec: holds a job as one value: a request in the words of CreateTrainingJob, and the settings
 * that Spotter adds. Other kinds of job are compiled into those two (job_kind.h). It never changes
 * once the job exists. Pure, except that relative paths are made absolute. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/vec.h"
#include "spec/job_kind.h"
#include "spec/save_policy.h"
#include "spec/stall_policy.h"

#define SPEC_BASE_DIR "/opt/ml"

enum { SPEC_ALL_GPUS = -2, SPEC_MAX_HOSTS = 4096 };

#define SPEC_START_TIMEOUT_MS (15 * MINUTE_MS)
#define SPEC_HOST_TIMEOUT_MS MINUTE_MS

/* Keys of the settings. */
#define SETTING_ID "Id"                  /* random; absent from the jobs of earlier releases */
#define SETTING_KIND "Kind"              /* absent for a training job, as is the next */
#define SETTING_OWN_REQUEST "OwnRequest" /* as the API of that kind took it */
#define SETTING_INPUT_PATHS "InputPaths" /* by channel, where the script wants it */
#define SETTING_OUTPUTS "Outputs"        /* a list of Name, Uri, Path and Continuous */
#define SETTING_OTHER_PLANS "OtherPlans" /* a controller's, after its own */
#define SETTING_EARLIER_TRIALS "EarlierTrials" /* of a warm start; see job/manage/warm_start.h */
#define SETTING_PARENT "Parent"                /* Name and Row of the controller that started it */
#define SETTING_TRIAL "Trial"                  /* its Definition and its tuned Values */
#define SETTING_SOURCE_DIR "SourceDir"
#define SETTING_COMMAND "Command" /* of `run --`, without its arguments */
#define SETTING_ARGUMENTS "Arguments"
#define SETTING_ARCHIVES "Archives" /* by channel, true for those that are unpacked */
#define SETTING_MAX_RUN "MaxRunMs"  /* finer than the request's seconds */
#define SETTING_STOP_GRACE "StopGraceMs"
#define SETTING_UPLOAD_TIMEOUT "UploadTimeoutMs"
#define SETTING_START_TIMEOUT "StartTimeoutMs"
#define SETTING_STALL_AFTER "StallAfterMs"
#define SETTING_ON_STALL "OnStall"
#define SETTING_IMAGE "Image" /* what the job runs in, which need not be what the request asks */
#define SETTING_GPUS "Gpus"   /* for each host */
#define SETTING_GROUP_GPUS "GroupGpus"     /* the same by group name, where groups differ */
#define SETTING_BACKEND "Backend"          /* its name; absent for this machine */
#define SETTING_IN_PLACE "InPlace"         /* the back end starts the agents inside the image */
#define SETTING_SCRATCH "Scratch"          /* where on a node the working folders go */
#define SETTING_NOTIFY "Notify"            /* a list of URLs, and of commands as lists of words */
#define NOTIFIER_VARIABLE "SPOTTER_NOTIFY" /* the default of that setting */
#define SETTING_SHM "ShmBytes"
#define SETTING_MAX_JOBS "MaxJobs" /* it waits while this many earlier jobs are running */
#define SETTING_NOTICE "Notice"    /* said in its status while it trains, and first in its log */
#define SETTING_EMBEDDED_STORE "EmbeddedStore"   /* the folder that its s3:// URIs mean */
#define SETTING_ENDPOINT "Endpoint"              /* where a job that has a key of its own uses it */
#define SETTING_RESUMES "Resumes"                /* the name of the job that this one continues */
#define SETTING_STORE_VARIABLES "StoreVariables" /* see job/record/own_store.h */
#define SETTING_KEEP "Keep"                      /* these four are a struct save_policy */
#define SETTING_SAVE_GAP "SaveGapMs"
#define SETTING_SAVE "Save"
#define SETTING_FROM "From"
#define SETTING_SAVE_PLACE "SavePlace" /* where the script saves, below /opt/ml */
/* The interpreter on the PATH, and the variables that led to it, with null for one not set. */
#define SETTING_PYTHON "Python"
#define SETTING_PYTHON_VARIABLES "PythonVariables"
/* What the source folder was like at submission. */
#define SETTING_GIT "Git"                        /* Commit, Branch, Dirty */
#define SETTING_IGNORED_MODULES "IgnoredModules" /* paths of Python code that git ignores */
#define SETTING_PROJECT_DIR "ProjectDir"         /* an editable project or a workspace around it */
#define SETTING_UV_PROJECT "UvProject"           /* uv's project, as a path from there */
#define SETTING_VERSION_VARIABLES "VersionVariables" /* see job/manage/source_version.h */
/* These say which URIs Spotter chose. It may remove only those. */
#define SETTING_OWNS_OUTPUT "OwnsOutput"
#define SETTING_OWNS_CHECKPOINTS "OwnsCheckpoints"
#define SETTING_OWNS_TENSORBOARD "OwnsTensorBoard"

struct spec_channel {
    const char *name;
    const char *uri;
    const char *mode;
    const char *path; /* where the script sees it besides input/data; or NULL */
    bool is_archive;  /* the URI is that of a .tar.gz, and the channel holds its content */
    enum { CHANNEL_PREFIX, CHANNEL_MANIFEST, CHANNEL_AUGMENTED_MANIFEST } type;
    bool is_sharded;
    bool is_gzip;
    bool wraps_records;       /* in RecordIO */
    const char *content_type; /* this and the rest may be NULL */
    const json_t *attributes; /* the names of those that an augmented manifest's lines give */
    const json_t *seed;       /* of its shuffle */
    const json_t *groups;     /* the names of the instance groups that get it */
};

/* A folder whose files are stored one by one. */
struct spec_output {
    const char *name;
    const char *uri;
    const char *path;   /* as the script sees it */
    bool is_continuous; /* else they go up at the end */
};

/* Hosts of one kind, which are consecutive. */
struct spec_group {
    const char *name;
    const char *instance_type;
    size_t first;
    size_t count;
    int gpus; /* for each host; -1 if not given, or SPEC_ALL_GPUS */
};

/* A folder that is uploaded while the job runs. */
struct spec_folder {
    char *uri;
    char *path; /* as the script sees it */
};

/* All below the first two members is derived from them. */
struct spec {
    json_t *request;
    json_t *settings;

    const struct job_kind *kind;
    const json_t *own_request; /* in the words of its kind */
    const char *name;
    const char *parent;            /* the name of the controller that started it, or NULL */
    int64_t parent_row;            /* its id in the database, or 0 */
    struct strv hosts;             /* algo-1 to algo-N, in that order */
    VEC(struct spec_group) groups; /* never empty */
    bool has_groups;        /* else the one group is all hosts, under SageMaker's name for that */
    char *program;          /* the entry point, or NULL */
    const char *source_dir; /* NULL if the code comes by other means */
    struct strv command;    /* replaces the entry point, if not empty */
    struct strv arguments;
    char *code_uri;                /* from where the code is to be fetched, or NULL */
    const json_t *hyperparameters; /* these four may be NULL too */
    const json_t *environment;
    const json_t *metric_definitions;
    const json_t *debug_hook;
    const char *asked_image;  /* by the request, or NULL */
    const char *image;        /* that it runs in; NULL on the host */
    const char *backend;      /* NULL for this machine */
    int64_t shm_bytes;        /* 0 if not given */
    int gpus;                 /* -1 if not given, or SPEC_ALL_GPUS */
    bool isolated;            /* from the network */
    bool is_own_command;      /* the user gave `command`, for the source folder */
    bool has_image_arguments; /* `arguments` are for the image's own command */
    bool spot;
    bool is_in_place;  /* its agents are inside `image` already, and can mount nothing */
    bool needs_engine; /* else Podman or Docker has to run that */
    VEC(struct spec_channel) channels;
    VEC(struct spec_output) outputs;
    char *output_uri; /* gets model.tar.gz */
    bool compress_output;
    struct spec_folder checkpoints;
    struct spec_folder tensorboard;
    struct spec_folder tensors; /* smdebug's; all NULL unless the job wants that hook */
    int retries;
    int64_t max_run_ms;  /* NEVER_MS for no limit */
    int64_t max_wait_ms; /* likewise, for a spot job with its interruptions */
    int64_t stop_grace_ms;
    int64_t upload_timeout_ms;
    int64_t start_timeout_ms; /* for every host to be there */
    int64_t host_timeout_ms;  /* for a host to be silent before it counts as lost */
    struct stall_policy stall;
    struct save_policy saves;
};

/* Copies and validates both. The request must have its name and its three output URIs. */
bool spec_new(const json_t *request, const json_t *settings, struct spec **ret_spec,
              struct error *err);

/* Copies what spec_new has once accepted, and checks nothing. */
struct spec *spec_load(const json_t *request, const json_t *settings);
void spec_free(struct spec *spec);
DEFINE_FREEP(struct spec, spec_free)

/* The stored form, which carries a version. */
json_t *spec_to_json(const struct spec *spec);
bool spec_from_json(const json_t *json, struct spec **ret_spec, struct error *err);

/* From a job's folder. The one call here that reads a file. */
bool spec_read(const char *job_dir, struct spec **ret_spec, struct error *err);

/* For a process that works for this job: its secrets are masked from now on (own_secrets.h). */
void spec_learn_own_secrets(const struct spec *spec);

const struct spec_group *spec_group_of(const struct spec *spec, size_t host);

/* Adds the URIs that the job writes to, each with the word by which users know it. */
struct spec_destination {
    const char *label;
    const char *uri;
};
struct spec_destinations {
    VEC(struct spec_destination) all;
};
void spec_destinations(const struct spec *spec, struct spec_destinations *out);
void spec_destinations_done(struct spec_destinations *destinations);

/* The channel in which SDK v3 sends the programs that start its jobs, or NULL. */
const struct spec_channel *spec_sdk_drivers(const struct spec *spec);

/* Whether /opt/ml/code is the job's own, and not its image's. */
bool spec_brings_code(const struct spec *spec);

/* Whether the job was made by the SDKs' @remote or @step. */
bool spec_is_remote_function(const struct spec *spec);

/* Which part of a channel a host gets: every `count`th object, from the one numbered `index`. */
struct spec_share {
    size_t index;
    size_t count; /* 1 for all of it; 0 if the channel is not for this host */
};

struct spec_share spec_channel_share(const struct spec *spec, const struct spec_channel *channel,
                                     size_t host);

/* Changes `env` so that a job that resumes another finds that job's Python. */
void spec_restore_python(const struct spec *spec, struct strv *env);

/* The URI of model.tar.gz, or of the unpacked model. */
char *spec_model_uri(const struct spec *spec);

char *spec_arn(const struct spec *spec);

/* The kind's own request, with the job's name and ARN and without the tags, as the API echoes it.
 */
json_t *spec_echo(const struct spec *spec);

/* A hyperparameter as text, whether or not it was JSON-encoded as the SDK does. NULL if absent. */
char *spec_hyperparameter(const struct spec *spec, const char *name);
