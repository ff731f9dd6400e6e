/* notifier: delivers messages to an operator's commands and webhooks, in order and off the loop's
 * thread. A failure is only logged. */
#pragma once

#include "base/json.h"
#include "sys/loop.h"

/* A target, as --notify takes it, for those who keep a webhook's secret off the command line. */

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
