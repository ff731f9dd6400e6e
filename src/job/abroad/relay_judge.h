/* relay_judge: decides what the state of a job is whose keeper runs in a cluster, from what the
 * store and the cluster have said. Pure. */
#pragma once

#include "backend/core/backend_cluster.h"

/* A span is 0 while its condition does not hold. */
struct relay_facts {
    const struct spec *spec;
    bool is_submitted;
    const char *refusal; /* why the submission has failed for good, or NULL */

    int started;               /* the last attempt that the stream knows to have started, or 0 */
    bool has_left;             /* its last keeper has */
    int64_t silent_ms;         /* for which its head has not changed, while the store answered */
    const char *store_trouble; /* why it has not just been read, or NULL */
    int64_t store_trouble_ms;
    bool is_denied; /* that trouble is with the keys of this process */

    const struct cluster_view *view; /* from before that reading; NULL if there is none */
    bool view_is_new;                /* only then may it end the job */
    const char *cluster_trouble;
    int64_t keeperless_ms; /* for which it has shown no keeper, and the stream no sign of one */
    int64_t doubtful_ms;   /* for which the outlook has been OUTLOOK_DOUBTFUL */

    bool is_stopping;
    const char *stop_trouble; /* why neither the store nor the cluster has taken that stop */
    int64_t wall_ms;
    int64_t news_wall_ms; /* when the stream's state was found to be out of date */
};

/* `state` is the stream's, or the first if there is none. Ends it, or adds what its keeper cannot
 * know. Returns that news, or NULL. */
char *relay_judge(const struct relay_facts *facts, struct state *state);
