/* container_command: builds the engine's command line, and the command that runs inside. Pure. */
#pragma once

#include "spec/spec.h"
#include "sys/namespace.h"

struct container_settings {
    bool podman;
    bool remaps_users; /* as Docker does with userns-remap */
    const char *name;
    const char *image;
    const char *user;                  /* NULL: the image's */
    const struct namespace_view *view; /* binds, host name, and whether there is a network */
    char *const *hosts;                /* NAME:ADDRESS, for /etc/hosts; may be NULL */
    const char *network; /* of the engine, which then names the hosts itself; or NULL */
    int64_t shm_bytes;   /* 0: the engine's default */
    char *const *gpus;   /* UUIDs; may be NULL */
    bool infiniband;
    int64_t locked_bytes; /* of memory, with InfiniBand; -1 for no limit */
    char *const *command; /* the first process */
};

#define CONTAINER_INFINIBAND "/dev/infiniband"

/* Adds the options and operands of `run`. */
void container_command_add(struct strv *argv, const struct container_settings *settings);

/* When Spotter's `train` runs in place of the image's own command. */
enum container_serves {
    CONTAINER_SERVES_NEVER,
    CONTAINER_SERVES_IF_NEEDED, /* if the image's PATH has no `train` */
    CONTAINER_SERVES_ALWAYS,
};

/* Fills `command` with what SageMaker would start. `image` is from container_engine_inspect. */
enum container_serves container_command_inside(const struct spec *spec, const json_t *image,
                                               struct strv *command);

/* The value that the image gives a variable, or NULL. */
const char *container_image_variable(const json_t *image, const char *name);

bool container_image_runs_as_root(const json_t *image);
