/* pod_layout: names what a job's objects and its pods agree on. */
#pragma once

#include "host/handoff/portable_binary.h"

/* The pod's one volume. It is also mounted, in parts, where the script expects its folders. */
#define POD_ROOT "/.spotter"
#define POD_SPOTTER PORTABLE_BINARY_DIR "/spotter"
#define POD_ATTEMPT POD_ROOT "/attempt" /* the working folder of each in turn */
#define POD_HOME POD_ROOT "/home"
#define POD_KEEPER_HOME POD_ROOT "/keeper"
#define POD_USER_HOME POD_ROOT "/user"      /* for an image's user who has none */
#define POD_HOSTS POD_ROOT "/hosts"         /* is /etc/hosts */
#define POD_OWN_HOSTS POD_ROOT "/own-hosts" /* what Kubernetes had put there */
#define POD_IMAGE_ML POD_ROOT "/image-ml"   /* what the image has in /opt/ml */
#define POD_RECORD POD_ROOT "/pod.json"
#define POD_LAST_WORD "/dev/termination-log"

/* The Secret, and its files. */
#define POD_SECRET "/.spotter-secret"
#define POD_ORDERS "orders.json" /* the keeper's (backend_cluster.h), and the keys below */
#define POD_CERTIFICATES "certificates.pem"
#define POD_ORDERS_VARIABLES "Variables" /* that lead to the store, with its keys */
#define POD_ORDERS_GRACE "GraceMs"       /* from the cluster's SIGTERM to its SIGKILL */

enum { POD_ORDERS_VERSION = 1 };

/* Variables that Kubernetes fills in. */
#define POD_NAME_VARIABLE "SPOTTER_POD"
#define POD_NODE_VARIABLE "SPOTTER_POD_NODE"
#define POD_ADDRESS_VARIABLE "SPOTTER_POD_ADDRESS"
#define POD_INDEX_VARIABLE "JOB_COMPLETION_INDEX"
#define POD_FOLDERS_VARIABLE "SPOTTER_POD_FOLDERS" /* a JSON list of those that are mounted */

#define POD_CONTAINER "job"
#define POD_KIT_CONTAINER "spotter"
