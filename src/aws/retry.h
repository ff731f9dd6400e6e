/* retry: decides what an AWS service's refusal means, and when to ask again. Pure. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum retry_remedy {
    RETRY_NEVER,
    RETRY_LATER,    /* for as long as idle timeout lasts */
    RETRY_RESEND,   /* the body arrived damaged: a few times */
    RETRY_NEW_KEYS, /* if the source of credentials has others by now */
};

struct retry_verdict {
    enum retry_remedy remedy;
    enum error_kind kind;
    const char *hint; /* the fix, or NULL */
};

/* `code` is the service's name for the error, or "". */
struct retry_verdict retry_judge(int status, const char *code);

/* The pause after the `tries`th failure: it doubles up to a limit, and `random` spreads it. */
int64_t retry_pause_ms(int tries, uint32_t random);

/* Whether a refusal may be due to our clock. The times are since 1970; the server's may be 0. */
bool retry_clock_is_off(int status, int64_t our_ms, int64_t server_ms);
