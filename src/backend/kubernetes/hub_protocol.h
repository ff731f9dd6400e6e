/* hub_protocol: defines the messages on the link between a pod and the hub in the first pod.
 *
 * A pod sends a report, and the next only once that is answered:
 *
 *     Host, Pod, Node, Address, Hostname    who it is
 *     Attempt                               the last one that it has started, or 0
 *     IsReady                               no agent runs, and the hub has all its files
 *     How                                   its agent went
 *     IsLeaving                             the cluster is taking the pod away
 *     Pulse                                 its agent has shown that it runs
 *     Pieces                                of its files, in base64
 *
 * The hub's messages have one of the types below. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "base/json.h"

/* The first one has the Sizes of the pod's files, by path, if the pod is its host's present one. */
#define HUB_ANSWER "Answer"

/* Attempt, Addresses, Hostnames, HasRetries. A pod that is new to its host also gets the Sizes and
 * the Series of metrics, as [source, name], that it is to continue. */
#define HUB_START "Start"

#define HUB_COMMAND "Command" /* Command */
#define HUB_DESTROY "Destroy"
#define HUB_END "End" /* of the job */

#define HUB_PURPOSE "pods"
#define HUB_ADDRESS_KEY "hub" /* an object beside the job's stream */

/* Either side speaks at least this often. */
#define HUB_BEAT_MS (2 * SECOND_MS)

enum { HUB_PORT = 7473 };

json_t *hub_protocol_encode(const struct buf *pieces);

/* Returns false for what is not base64. No value is no bytes. */
bool hub_protocol_decode(const json_t *value, struct buf *out);

/* The paths, in the job's folder, of a host's files that grow. */
struct host_paths {
    char *log;
    char *metrics;
    char *events;
};

struct host_paths host_paths_of(const char *host, int attempt);
void host_paths_done(struct host_paths *paths);
