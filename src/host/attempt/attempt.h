/* attempt: describes one attempt of a job on one host, and where its files are. */
#pragma once

#include "mirror/mirror.h"
#include "spec/roster.h"
#include "spec/spec.h"

struct attempt_folder {
    const struct spec_folder *spec;
    const char *label;
    char *dir;
    char *state_dir;
    struct mirror *mirror;
};

struct attempt {
    struct spec *spec;
    const char *job_dir;
    const char *host;
    size_t host_index; /* in the spec's hosts, and the roster's addresses */
    int number;
    struct roster roster; /* empty if the attempt never started */
    char *node;           /* on a cluster */
    char *dir;            /* the working folder */
    char *ml;             /* what the script sees as /opt/ml */
    struct attempt_folder checkpoints;
    struct attempt_folder tensorboard;
    struct attempt_folder tensors;       /* smdebug's; all NULL unless the job wants that hook */
    VEC(struct mirror *) output_mirrors; /* see host/output/output_folders.h */
};

/* A host's Node and its Dir there, or NULL if it has not started on a cluster. */
json_t *attempt_place(const char *job_dir, int number, const char *host);

/* Reads the job's spec. The strings must outlive the attempt. */
bool attempt_init(struct attempt *attempt, const char *job_dir, const char *host, int number,
                  struct error *err);
void attempt_done(struct attempt *attempt);

/* A script may put a link or a file in the place of a folder that is stored. Once it has ended,
 * this makes each such path lead, on the host, to what the script meant by it. */
void attempt_mend_folders(const struct attempt *attempt);

/* Whether `path`, in the attempt's folder, exists and is reached without following a link. */
bool attempt_holds(const struct attempt *attempt, const char *path);

/* Fills `own`, which starts as all zeros. `started_ns` is by clock_file_ns. */
void attempt_own_files(const struct attempt *attempt, int64_t started_ns, struct own_files *own);

/* How a shared prefix knows the job: two homes may each have one of its name. */
char *attempt_job_id(const struct attempt *attempt);

/* Creates the mirrored folders, if need be, and opens their mirrors. */
bool attempt_open_mirrors(struct attempt *attempt, struct error *err);

/* The host's path for one that the script knows. */
char *attempt_host_path(const struct attempt *attempt, const char *path);

/* The same, but for the folder that a mount at `path` covers. */
char *attempt_mount_point(const struct attempt *attempt, const char *path);
