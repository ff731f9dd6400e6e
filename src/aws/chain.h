/* chain: chooses the source of credentials, in the order that the AWS tools do. */
#pragma once

#include "aws/sigv4.h"
#include "base/error.h"
#include "base/strv.h"

/* Reads the settings anew, and blocks on the source. ERROR_NOT_FOUND if there is none. `env` is
 * NULL for this process's own. */
bool chain_fetch(const struct strv *env, struct aws_credentials *ret_credentials,
                 struct error *err);
