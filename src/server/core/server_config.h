/* server_config: holds the operator's settings for the server. It does not change while the server
 * runs. */
#pragma once

#include "aws/sigv4.h"
#include "base/error.h"
#include "job/manage/backend_settings.h"

enum image_policy { IMAGES_AUTO, IMAGES_CONTAINER, IMAGES_HOST };

struct server_config {
    struct aws_credentials key;
    char *endpoint;          /* our URL, as a job on this machine reaches it */
    char *store_root;        /* the embedded store, in which each folder is a bucket */
    const char *s3_endpoint; /* an external store that takes its place, or NULL */
    struct strv allowed;     /* the host's folders that jobs may name, without links */
    struct strv passed;      /* the names of our secret variables that jobs do get */
    enum image_policy images;
    struct strv image_map; /* PATTERN=IMAGE */
    struct backend_settings cluster;
    json_t *settings;      /* that every job starts with */
    char *web_secret;      /* signs a browser in, until the server ends */
    struct strv web_hosts; /* further names by which browsers may call us */
    int64_t max_jobs;
    int gpus; /* on this machine */
};
