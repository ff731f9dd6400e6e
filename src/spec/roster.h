/* roster: records where an attempt's hosts are, and what they share. The back end writes it before
 * their agents start. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/strv.h"

/* How `train` gets the secret, from an agent or from the user. The script never sees it. */
#define ROSTER_SECRET_VARIABLE "SPOTTER_SECRET"

enum { ROSTER_SECRET_BYTES = 32 };

struct roster {
    struct strv addresses; /* numeric IPv4, in the order of the spec's hosts */
    int base_port;         /* see ports.h */
    char *secret;
    bool has_retries; /* if this attempt fails, another follows */
    /* On a cluster: the time that is left after the scheduler's SIGTERM, and after a warning. */
    int64_t kill_wait_ms;
    int64_t warning_ms;
};

void roster_done(struct roster *roster);

/* Only the owner can read the file. */
bool roster_write(const char *job_dir, int attempt, const struct roster *roster, struct error *err);

/* ERROR_NOT_FOUND if the attempt has none, as one that never started. */
bool roster_read(const char *job_dir, int attempt, struct roster *ret_roster, struct error *err);
