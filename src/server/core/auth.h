/* auth: checks a request's Signature Version 4. Pure. */
#pragma once

#include "server/core/service.h"

/* What the Authorization header claims. */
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
