/* sts: assumes a role through the Security Token Service. */
#pragma once

#include "aws/config.h"
#include "aws/sigv4.h"

/* All but `arn` may be NULL. */
struct sts_role {
    const char *arn;
    const char *session_name;
    const char *external_id;
    const char *duration_s;
    const char *token_file; /* a web identity, which takes the place of the caller's credentials */
};

/* One try, for a bounded time. */
bool sts_assume(const struct aws_config *config, const struct sts_role *role,
                const struct aws_credentials *caller, struct aws_credentials *ret_credentials,
                struct error *err);
