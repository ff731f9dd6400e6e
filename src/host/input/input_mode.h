/* input_mode: declares the ways in which a channel's data reaches the script. inputs.c chooses one
 * for each channel. */
#pragma once

#include "cache/cache.h"
#include "host/attempt/attempt.h"
#include "sys/namespace.h"

/* One channel, in one attempt on this host. */
struct input {
    const struct attempt *attempt;
    const struct spec_channel *channel;
    struct spec_share share; /* never of no hosts */
    const struct input_mode *mode;
    char *source; /* where the data is on the host, or is to be put */

    /* These are NULL in a process that only mounts. */
    struct cache *cache; /* outlives `finish` */
    void *state;         /* the mode's own */
};

/* Any function may be NULL. */
struct input_mode {
    /* Makes the data ready, before the script starts. Blocks, on a worker's thread. */
    bool (*prepare)(struct input *input, struct progress *progress, struct error *err);

    /* Adds to the script's view, perhaps in another process than the one that prepared. Without
     * this, the source is the channel's own folder in /opt/ml. */
    void (*mount)(const struct input *input, struct namespace_view *view);

    /* Called regularly while the script runs, and after its end. A failure stops the script and is
     * the attempt's reason, so it must repeat. Never blocks. */
    bool (*check)(struct input *input, struct error *err);

    /* Called once the script is gone, and also after a `prepare` that failed. */
    void (*finish)(struct input *input);
};

/* A `mount` that shows the source read-only, as the channel's folder. */
void input_mode_mount_source(const struct input *input, struct namespace_view *view);
