/* node_agent: sees one host's agent through an attempt, on a node that has no keeper. The calls
 * that run an agent run the loop until it has gone. */
#pragma once

#include "backend/local/local.h"

struct node_agent {
    /* The owner sets these, and they outlive it. */
    struct loop *loop;
    const struct spec *spec;
    const char *job_dir;
    int attempt;
    size_t host;
    const char *node;
    const char *scratch; /* the working folder */

    struct backend_run *run;
    char *how; /* its first agent went */
};

void node_agent_done(struct node_agent *agent);

/* Records the node and the working folder, where the agent and the commands look for them. */
bool node_agent_place(const struct node_agent *agent, struct error *err);

bool node_agent_run(struct node_agent *agent, struct error *err);

/* These do nothing while no agent runs. */
void node_agent_send(const struct node_agent *agent, enum command command);
void node_agent_destroy(const struct node_agent *agent);

/* Replaces `outcome` by the last one in the events. Without one, its kind is OUTCOME_LOST. */
void node_agent_outcome(const struct node_agent *agent, struct outcome *outcome);

/* Adds one, in place of an agent that cannot. */
bool node_agent_tell(const struct node_agent *agent, const struct outcome *outcome,
                     struct error *err);

bool node_agent_has_unstored(const struct node_agent *agent);

/* Has the files stored that a dead agent has left, and brings its `outcome` up to date. */
bool node_agent_salvage(struct node_agent *agent, struct outcome *outcome, struct error *err);
