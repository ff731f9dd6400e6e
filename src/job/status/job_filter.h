/* job_filter: decides which jobs a list shows. Pure. */
#pragma once

#include "base/json.h"
#include "spec/state.h"

/* All zeros lets every job pass. */
struct job_filter {
    const char *pattern; /* a part of the name, or a glob for all of it */
    unsigned statuses;   /* any of these; see job_filter_add_statuses */
    struct strv tags;    /* all of these: KEY=VALUE, or KEY for any value */
};

void job_filter_done(struct job_filter *filter);

/* Takes words such as "running" or "Failed", with commas between them. */
bool job_filter_add_statuses(struct job_filter *filter, const char *text, struct error *err);

bool job_filter_takes_name(const struct job_filter *filter, const char *name);
bool job_filter_takes_state(const struct job_filter *filter, const struct state *state);

/* `tags` is a list of {Key, Value}. */
bool job_filter_takes_tags(const struct job_filter *filter, const json_t *tags);
