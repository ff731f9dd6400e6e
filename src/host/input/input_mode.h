/* input_mode: declares the ways in which a channel's data reaches the script. inputs.c chooses one
 * for each channel. */
#pragma once

#include "cache/cache.h"
#include "host/attempt/attempt.h"
#include "sys/namespace.h"

/* Whether a job in `image`, or for NULL on the host, can be given FUSE mounts. */
typedef bool input_fuse_probe(const char *image, struct error *err);

/* One channel, in one attempt on this host. */
struct input {
    const struct attempt *attempt;
    const struct spec_channel *channel;
    struct spec_share share; /* never of no hosts */
    const struct input_mode *mode;
    char *source; /* where the data is on the host, or is to be put */

    /* These are NULL in a process that only mounts. */
    struct cache *cache; /* outlives `finish` */
    input_fuse_probe *probe_fuse;
    void *state; /* the mode's own */

    /* The script is being ended for a stall. A read that holds it would keep its signals away. */
    bool is_given_up;

    /* `check` may set these, for the watchdog. */
    int64_t fed_ms; /* when data last arrived for a read that was waiting for it */
    char *wait;     /* describes a read for which none arrives */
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

    /* Waits, once the script has ended, until `check` knows whether all that it read was good.
     * Blocks, on a worker's thread. Fails only if `progress` is cancelled. */
    bool (*conclude)(struct input *input, bool has_completed, struct progress *progress,
                     struct error *err);

    /* Called once the script is gone, and also after a `prepare` that failed. */
    void (*finish)(struct input *input);
};

/* A `mount` that shows the source read-only, as the channel's folder. */
void input_mode_mount_source(const struct input *input, struct namespace_view *view);
