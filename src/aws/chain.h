/* chain: chooses the source of credentials, in the order that the AWS tools do. */
#pragma once

#include "aws/sigv4.h"
#include "base/error.h"

/* Reads the settings anew, and blocks on the source. ERROR_NOT_FOUND if there is none. */
bool chain_fetch(struct aws_credentials *ret_credentials, struct error *err);
