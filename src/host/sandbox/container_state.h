/* container_state: stores what the agent and the proxy share of a container. Its folder exists from
 * before the container does until it is gone, so whoever comes later can finish the job. */
#pragma once

#include "host/attempt/attempt.h"
#include "host/sandbox/container_command.h"
#include "host/sandbox/container_engine.h"

#define CONTAINER_HANDOFF_NAME "handoff.json" /* in the kit */

struct container_state {
    char *dir;
    char *kit;
    char *pid_file; /* there while the first process may be running */

    /* These are stored. */
    char *engine;
    struct container_engine_mode mode;
    char *name;
    char *network;       /* that the attempt's containers share; NULL for the host's */
    json_t *image;       /* from container_engine_inspect */
    struct strv spotter; /* runs the kit's copy, inside */
};

/* Sets the paths only. */
struct container_state container_state_of(const struct attempt *attempt);
void container_state_done(struct container_state *record);

bool container_state_write(const struct container_state *record, struct error *err);
bool container_state_read(struct container_state *record, struct error *err);

/* Waits for whoever else is working on this container. The proxy holds this lock for life. */
bool container_state_lock(const struct container_state *record, int *ret_lock, struct error *err);

/* Creates the network, if the record names one that is not there yet. */
bool container_state_make_network(const struct container_state *record,
                                  const struct attempt *attempt, struct error *err);

/* Has the engine run the kit's `internal` command. This fills in the engine, name, image and
 * command of `settings`, and adds the kit to `view`. */
bool container_state_run(const struct container_state *record, const char *how,
                         const char *internal, struct container_settings settings,
                         struct namespace_view *view, struct error *err);

/* Waits for the container to end, removes it, makes its files ours, and removes the record. */
bool container_state_close(const struct container_state *record, const struct attempt *attempt,
                           struct error *err);
