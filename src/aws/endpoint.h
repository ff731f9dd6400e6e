/* endpoint: works out the address of a service, and of a bucket there. No I/O. */
#pragma once

#include "aws/config.h"

enum endpoint_style { ENDPOINT_AUTO, ENDPOINT_PATH, ENDPOINT_VIRTUAL };

struct endpoint {
    const char *service; /* "s3" or "sts" */
    char *region;
    char *host; /* with any port; NULL for Amazon's own, which depends on the region */
    char *base; /* the path that precedes ours, without a final slash */
    bool plain; /* http, not https */
    bool fips;
    bool dual_stack;
    enum endpoint_style style;
};

/* `endpoint` starts as all zeros, and needs endpoint_done either way. */
bool endpoint_load(struct endpoint *endpoint, const struct aws_config *config, const char *service,
                   struct error *err);
void endpoint_done(struct endpoint *endpoint);

/* Whether it is safe as a part of a host name and of a signature. Accepts NULL. */
bool endpoint_region_valid(const char *region);

struct endpoint_target {
    char *host;
    char *path; /* encoded */
    char *url;
};

/* `bucket` is NULL for the service itself, and `key` for the bucket itself. `query` is encoded. */
struct endpoint_target endpoint_target(const struct endpoint *endpoint, const char *bucket,
                                       const char *key, const char *query);
void endpoint_target_done(struct endpoint_target *target);
