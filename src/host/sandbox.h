/* sandbox: the command that runs `train` with an attempt's folder as its /opt/ml.
 *
 * That takes a mount namespace. Where the machine allows none, the script gets the real paths. */
#pragma once

#include "host/attempt.h"
#include "host/handoff.h"

/* Tries every step of making a namespace, in a child. The error says why it cannot be done. */
bool sandbox_probe(struct error *err);

/* What that child does, in the empty folder `scratch`. */
bool sandbox_probe_child(const char *scratch, struct error *err);

/* Whether this machine can give the job every path that it asks for. */
bool sandbox_check(const struct spec *spec, struct error *err);

struct sandbox {
    struct strv argv; /* for PROC_SELF */
    struct strv env;
};

/* Blocks. `sandbox` starts as all zeros. */
bool sandbox_prepare(struct sandbox *sandbox, const struct attempt *attempt, struct error *err);
void sandbox_done(struct sandbox *sandbox);

/* What `train` had to say at its end. Fails if it did not get that far. */
bool sandbox_read_report(const struct attempt *attempt, struct handoff_report *ret_report,
                         struct error *err);
