/* sandbox: builds the command that runs an attempt's script with the attempt's folder as its
 * /opt/ml.
 *
 * That is a container if the job has an image. On the host it takes a mount namespace, and where
 * the machine allows none, the script gets the real paths. An agent that is in the image already
 * needs neither. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/handoff/handoff.h"

/* Tries every step of making a namespace, in a child. The error says why it cannot be done. */
bool sandbox_probe(bool isolated, struct error *err);

/* What that child does, in the empty folder `scratch`. */
bool sandbox_probe_child(const char *scratch, bool isolated, struct error *err);

/* Whether a job in `image`, or for NULL on the host, can be given FUSE mounts. */
bool sandbox_probe_fuse(const char *image, struct error *err);

/* Mounts the channels that are served on demand in the container whose first process is `pid`. On
 * the host, `train` does that itself. */
bool sandbox_mount_in_container(const struct attempt *attempt, pid_t pid, struct error *err);

/* Whether this machine can give the job its engine, its paths and its isolation. Of a job
 * that is `remote`, only what no machine could give. */
bool sandbox_check(const struct spec *spec, bool remote, struct error *err);

/* With an image, whoever supervises this must not be a subreaper: the engine leaves processes
 * behind that are not the job's, and the container's own end with it. */
struct sandbox {
    struct strv argv; /* for PROC_SELF */
    struct strv env;
};

/* Blocks, as it may fetch the code and pull the image. `sandbox` starts as all zeros. */
bool sandbox_prepare(struct sandbox *sandbox, const struct attempt *attempt,
                     struct progress *progress, struct error *err);

/* Fetches code that `train` could not. It comes before sandbox_prepare. */
bool sandbox_fetch_code(const struct attempt *attempt, struct progress *progress,
                        struct error *err);

void sandbox_done(struct sandbox *sandbox);

/* Blocks until the attempt's container, if it has one, is gone and its files are ours. Call it
 * before reading the results. Any process may, any number of times. A failure is only logged: the
 * results may be whole all the same, and storing them will tell. */
void sandbox_finish(const struct attempt *attempt);

/* The host's pid of the container's first process, or 0 while there is none. */
pid_t sandbox_container_pid(const struct attempt *attempt);
