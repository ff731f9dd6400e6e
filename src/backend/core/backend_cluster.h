/* backend_cluster: declares what a back end adds if it shares no disk with the submitter. The
 * keeper then runs in the cluster, so that the job goes on while the submitter is away.
 *
 *     relay ── the cluster's API ── first host: keeper, hub ── links ── each host's agent
 *       └──────── the store: code, commands, and the job's stream ──┘
 *
 * job/abroad/ has the relay and that keeper. */
#pragma once

#include "backend/core/backend.h"
#include "backend/stream/stream_writer.h"
#include "spec/state.h"

/* What the cluster says of a job. */
struct cluster_view {
    bool exists;       /* the job, or a process of it */
    char *keeper_node; /* the one that runs the keeper, or NULL if none does */
    char *waiting;     /* why a host does not run, or NULL */
    enum cluster_outlook {
        OUTLOOK_QUEUED,   /* that will pass */
        OUTLOOK_DOUBTFUL, /* it may pass, but seldom does once it has lasted */
        OUTLOOK_HOPELESS, /* for a job that has never started */
        OUTLOOK_GIVEN_UP, /* the cluster will not run the job again */
    } outlook;
    json_t *last_word; /* the keeper's; see last_word.h */
    json_t *losses;    /* by a node's name, why the cluster has ended it */
};

void cluster_view_done(struct cluster_view *view);

struct hub_options {
    const struct spec *spec;
    const char *job_dir;
    const json_t *orders;
    struct store *store; /* at job_stream_uri */
    struct stream_writer *writer;
    int started; /* the last attempt that an earlier keeper may have started */
    /* Publishes that the attempt starts, which it may once the writer has stored that ticket. */
    int64_t (*on_starting)(int attempt, void *arg);
    /* This host is being taken away, and no agent runs. It does not return. */
    void (*on_leaving)(void *arg);
    void *arg;
};

struct backend_cluster {
    /* These run on the submitter's machine, and block. */

    /* Creates what is missing. ERROR_TRANSIENT if the cluster does not answer. */
    bool (*submit)(const struct spec *spec, const char *job_dir, int64_t created_ms,
                   struct error *err);
    bool (*look)(const struct spec *spec, struct cluster_view *view, struct error *err);
    /* Gives the keeper on that node commands, by a way that needs no store. */
    bool (*tell)(const struct spec *spec, const char *node, const char *commands,
                 struct error *err);
    /* The end of what the keeper's host has printed, or NULL. */
    char *(*last_output)(const struct spec *spec);
    bool (*remove)(const struct spec *spec, struct error *err);

    /* These run in the keeper's process. The back end's `start` gets the hub. */

    bool (*hub_new)(struct loop *loop, const struct hub_options *options,
                    struct backend_hub **ret_hub, struct error *err);
    void (*hub_free)(struct backend_hub *hub); /* tells the hosts that the job has ended */
};

/* What the first host gives the keeper that it starts, in a file. */
#define KEEPER_ORDERS_SPEC "Spec"
#define KEEPER_ORDERS_CREATED "CreatedMs"
#define KEEPER_ORDERS_SECRET "Secret" /* for the links between the hosts */
#define KEEPER_ORDERS_ADDRESS "Address"
#define KEEPER_ORDERS_NODE "Node"          /* the name of that host, which no other ever has */
#define KEEPER_ORDERS_LAST_WORD "LastWord" /* the file for it, which the cluster reads */

/* That keeper's exit code if it has left the job to the next. With 0 the job has ended. */
enum { KEEPER_EXIT_LEFT = 75 };
