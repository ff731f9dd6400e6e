#include "cli/help_variables.h"

#include <stdio.h>

struct variable {
    const char *name;
    const char *value; /* what help calls the value */
    const char *help;  /* whole sentences, already broken into lines */
};

/* Starts a further line of a variable's help. */
#define MORE "\n      "

static const struct variable for_commands[] = {
    {"SPOTTER_HOME", "DIR",
     "The folder for the jobs, their logs and the embedded store." MORE
     "The default is $XDG_DATA_HOME/spotter, or ~/.local/share/spotter."},
    {"SPOTTER_NOTIFY", "URL|COMMAND",
     "One more target for --notify. It keeps a webhook off the command line."},
    {"SPOTTER_ENGINE", "podman|docker|none",
     "The container engine. By default it is the one that has the image."},
    {"SPOTTER_EMBEDDED_STORE", "DIR", "Makes s3://BUCKET/KEY mean the file DIR/BUCKET/KEY."},
    {"SPOTTER_INPUT_CACHE", "SIZE",
     "The most that cached inputs may take on a machine; 0 turns the cache off." MORE
     "The default is a quarter of the space that the disk has for them."},
    {"SPOTTER_S3_ADDRESSING_STYLE", "auto|path|virtual",
     "Where a request names its bucket. The default, auto, is in the host name" MORE
     "on Amazon S3, and in the path elsewhere."},
    {"SPOTTER_S3_SSE", "AES256|aws:kms|aws:kms:dsse",
     "The server-side encryption of uploads. The default is the bucket's own."},
    {"SPOTTER_S3_KMS_KEY_ID", "ID", "The KMS key for uploads. It implies aws:kms."},
    {0},
};

static const struct variable for_jobs[] = {
    {"SPOTTER_KEEP", "N", "How many whole saves to keep, as --keep. The default is 3."},
    {"SPOTTER_SAVE_GAP", "TIME",
     "A rest this long ends a save, as --save-gap. The default is 10s, or learned."},
    {"SPOTTER_STALL_AFTER", "TIME",
     "No progress for this long is a stall, as --stall-after. It is learned by default."},
    {"SPOTTER_ON_STALL", "warn|restart|fail",
     "What to do about a stall, as --on-stall. The default is warn."},
    {"SPOTTER_STOP_GRACE", "TIME",
     "The time from SIGTERM to SIGKILL, as --stop-grace. The default is 120s." MORE
     "For train alone it is 115s, and at most 90s with SPOTTER_CHECKPOINTS."},
    {"SPOTTER_UPLOAD_TIMEOUT", "TIME",
     "How long a store may move no byte, as --upload-timeout. The default is 10m."},
    {"SPOTTER_START_TIMEOUT", "TIME",
     "How long to wait for all hosts, as --start-timeout. The default is 15m."},
    {"SPOTTER_HOST_TIMEOUT", "TIME",
     "How long one of several hosts may be silent before it counts as lost." MORE
     "The default is 1m."},
    {"SPOTTER_INSTALL", "auto|pip|requirements|none",
     "Which of the project's dependencies to install. The default, auto, installs" MORE
     "all that it declares, through uv if that is present."},
    {"SPOTTER_INSTALL_TIMEOUT", "TIME",
     "The job fails if an install is idle for this long, or is busy without new" MORE
     "output for ten times as long. The default is 1h."},
    {"SPOTTER_SHELL_ARGUMENTS", "1",
     "Lets a shell split the hyperparameters, as in AWS's framework images."},
    {0},
};

static const struct variable for_train[] = {
    {"SPOTTER_CHECKPOINTS", "URI",
     "Where to restore the checkpoint folder from, and to mirror it to."},
    {"SPOTTER_CHECKPOINT_DIR", "DIR",
     "The checkpoint folder. The default is the LocalPath of the job's" MORE
     "CheckpointConfig, or /opt/ml/checkpoints, or wherever the script saves."},
    {"SPOTTER_SECRET", "TEXT",
     "Lets the hosts of a job trust each other. Give all the same long random text."},
    {"SPOTTER_BASE_PORT", "PORT",
     "The first of a block of ports, in place of the toolkit's fixed ports."},
    {0},
};

static const struct variable for_scripts[] = {
    {"SPOTTER_CHECKPOINT_DIR", "DIR",
     "Where to save checkpoints. The safe save is there when the script starts."},
    {"SPOTTER_TENSORBOARD_DIR", "DIR", "Where to write TensorBoard's event files."},
    {"SPOTTER_ATTEMPT", "N", "The number of this attempt, counted from 1."},
    {"SPOTTER_RANK", "N", "The number of this rank, if the job has a --launcher."},
    {"SPOTTER_SLURM_JOB", "ID", "Slurm's id for the job, if it runs on Slurm."},
    {0},
};

static void print_group(const char *heading, const struct variable *variables)
{
    printf("\n%s:\n", heading);
    for (const struct variable *variable = variables; variable->name; variable++) {
        printf("  %s=%s" MORE "%s\n", variable->name, variable->value, variable->help);
    }
}

void help_variables_print(void)
{
    puts("Spotter reads and sets these variables. A TIME is like 90s, 5m or 1h30m.");
    print_group("Set in your shell", for_commands);
    print_group("Set for a job, with -e or in its Environment", for_jobs);
    print_group("Set for train when it runs alone, as on SageMaker", for_train);
    print_group("Given to the script by Spotter", for_scripts);
}
