/* auth: checks a request's Signature Version 4. Pure. */
#pragma once

#include "aws/wire.h"
#include "base/clock.h"
#include "server/core/service.h"

#define AUTH_MAX_SKEW_MS (15 * MINUTE_MS)
#define AUTH_UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

/* What the Authorization header, or a presigned URL, claims. */
struct auth {
    char *access_key;
    char *date;
    char *region;
    char *service;
    struct strv signed_names;
    char *signature;
};

/* `header` may be NULL, and `auth` starts as all zeros. */
bool auth_parse(struct auth *auth, const char *header, struct error *err);
void auth_done(struct auth *auth);

/* All that can be checked without the body. ERROR_TRANSIENT means that the clocks differ. */
bool auth_check_headers(const struct auth *auth, const struct exchange *exchange, int64_t wall_ms,
                        struct error *err);

/* In a time that tells nothing of `right` but its length. */
bool auth_same_secret(const char *given, const char *right);

bool auth_check_signature(const struct auth *auth, const struct exchange *exchange,
                          const char *payload_hash, const char *secret_key, struct error *err);

/* Steps that presigned URLs share. */

/* Reads Credential, SignedHeaders and Signature, each after `prefix`, from NAME=VALUE items. */
bool auth_parse_fields(struct auth *auth, const struct strv *fields, const char *prefix);

/* Reads a time such as "20250131T140509Z", which must be on the credential's date. */
bool auth_parse_stamp(const struct auth *auth, const char *stamp, int64_t *ret_wall_ms);

/* Whether all the headers are signed that have to be. */
bool auth_check_names(const struct auth *auth, const struct exchange *exchange, struct error *err);

/* The values of all headers of this name, joined as a signature covers them. */
char *auth_header_values(const struct strv *headers, const char *name);

/* The right signature for the request, with `query` in place of its own. */
struct wire_text auth_signature(const struct auth *auth, const struct exchange *exchange,
                                const char *query, const char *stamp, const char *payload_hash,
                                const char *secret_key);
