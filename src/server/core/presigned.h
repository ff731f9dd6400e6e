/* presigned: checks a request whose signature is in its URL. Pure.
 *
 * Such a URL has a Signature Version 4 or a Version 2, which is what boto3 makes by default. Only
 * S3 takes them, since neither covers the body. */
#pragma once

#include "server/core/auth.h"

/* All zeros is a request that is not presigned. */
struct presigned {
    int version;
    char *stamp;             /* X-Amz-Date, or in version 2 Expires */
    int64_t lifetime_s;      /* of version 4 */
    struct buf signed_query; /* all but the signature */
    struct buf query;        /* the parameters of the operation itself */
    struct strv headers;     /* those that the URL gives as parameters, and the request lacks */
};

/* Whether the request has a signature in its query, and none in a header. */
bool presigned_is_used(const struct exchange *exchange);

/* Fills `url` and `auth`, which start as all zeros. */
bool presigned_parse(struct presigned *url, struct auth *auth, const struct exchange *exchange,
                     struct error *err);
void presigned_done(struct presigned *url);

/* ERROR_DENIED if the URL has expired or is not valid yet. */
bool presigned_check_time(const struct presigned *url, const struct auth *auth, int64_t wall_ms,
                          struct error *err);

bool presigned_check_signature(const struct presigned *url, const struct auth *auth,
                               const struct exchange *exchange, const char *secret_key,
                               struct error *err);

/* Gives the request the query and the headers that it would have if a header had its signature. */
void presigned_unwrap(const struct presigned *url, struct exchange *exchange);
