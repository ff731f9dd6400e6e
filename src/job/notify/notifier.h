/* notifier: delivers messages to an operator's commands and webhooks, in order and off the loop's
 * thread, with secrets masked. A failure is only logged. */
#pragma once

#include "base/json.h"
#include "sys/loop.h"

/* A keeper's variable whose name starts with this is for the programs alone, which get it under the
 * rest of its name. notifier_new takes it out of the environment that the job will inherit. */
#define NOTIFIER_PRIVATE_PREFIX "SPOTTER_FOR_NOTIFY_"

/* A row of a cli_option table. */
#define NOTIFIER_OPTION(given)                                                                     \
    {                                                                                              \
        "notify", 0, "URL|COMMAND", "gets JSON on a stall, lag, a fired rule and the end",         \
            .list = &(given)                                                                       \
    }

/* Checks `given` and that variable, and puts the targets into the settings. Without any, the
 * settings keep those that they have. */
bool notifier_choose(const struct strv *given, json_t *settings, struct error *err);

struct notifier;

/* NULL if there is no target. The others accept that. `targets` must outlive it. */
struct notifier *notifier_new(struct loop *loop, const json_t *targets);
void notifier_send(struct notifier *notifier, const json_t *message);

/* Runs the loop until nothing is left to deliver. */
void notifier_drain(struct notifier *notifier);
void notifier_free(struct notifier *notifier);
