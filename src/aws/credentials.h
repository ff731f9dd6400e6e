/* credentials: keeps AWS credentials fresh. Any thread may call. They are fetched on
 * a thread of their own, ahead of their expiry, so a slow source neither holds up transfers nor
 * delays their cancellation. */
#pragma once

#include "aws/sigv4.h"
#include "base/progress.h"
#include "base/strv.h"

/* Gives a copy of the current ones of `env`, or for NULL of this process. With `refused`, which a
 * service has just turned down, the source is asked again unless others have come since; it may
 * give the same again. */
bool credentials_get(const struct strv *env, const struct aws_credentials *refused,
                     struct progress *progress, struct aws_credentials *ret_credentials,
                     struct error *err);

bool credentials_equal(const struct aws_credentials *a, const struct aws_credentials *b);

/* How long to use credentials that were fetched at `wall_ms` before fetching again. */
int64_t credentials_keep_ms(int64_t expires_ms, int64_t wall_ms);
