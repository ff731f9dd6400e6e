/* pod_link: keeps a pod's link to the hub, wherever that is at present, and feeds it the pod's
 * files (hub_protocol.h). On the loop's thread. */
#pragma once

#include "backend/stream/file_feed.h"
#include "spec/spec.h"
#include "store/store.h"
#include "sys/loop.h"

/* All must last as long as the process. */
struct pod_link_options {
    const struct spec *spec;
    const char *secret;
    struct store *store; /* which has the hub's address; NULL if it is in this pod */
    struct file_feed *feed;
    /* Gives a new report, whose IsReady says only that no agent runs. */
    json_t *(*report)(void *arg);
    void (*on_message)(const json_t *message, void *arg); /* any but an answer */
    void *arg;
};

struct pod_link *pod_link_new(struct loop *loop, const struct pod_link_options *options);

/* Reports at once what has changed. */
void pod_link_wake(struct pod_link *link);

bool pod_link_is_open(const struct pod_link *link);

/* Whether waiting will bring the hub no more: it knows that the pod leaves, or is away. */
bool pod_link_is_settled(const struct pod_link *link);
