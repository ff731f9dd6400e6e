#include "job/status/job_filter.h"

#include <fnmatch.h>
#include <string.h>

#include "base/str.h"
#include "spec/events.h"

/* The lower bits are those of enum job_status. */
enum { QUEUED = 1 << 8, STALLED = 1 << 9 };

static const struct {
    const char *word;
    unsigned statuses;
} words[] = {
    {"running", 1 << JOB_IN_PROGRESS | 1 << JOB_STOPPING},
    {"queued", QUEUED},
    {"pending", QUEUED},
    {"stalled", STALLED},
    {"inprogress", 1 << JOB_IN_PROGRESS},
    {"stopping", 1 << JOB_STOPPING},
    {"completed", 1 << JOB_COMPLETED},
    {"failed", 1 << JOB_FAILED},
    {"stopped", 1 << JOB_STOPPED},
};

void job_filter_done(struct job_filter *filter)
{
    strv_done(&filter->tags);
}

static unsigned statuses_of(const char *word, size_t len)
{
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strlen(words[i].word) == len && strncasecmp(word, words[i].word, len) == 0) {
            return words[i].statuses;
        }
    }
    return 0;
}

bool job_filter_add_statuses(struct job_filter *filter, const char *text, struct error *err)
{
    do {
        size_t len = strcspn(text, ",");
        unsigned statuses = statuses_of(text, len);
        if (!statuses) {
            return error_set(err, ERROR_INVALID,
                             "'%.*s' is no status; give running, queued, stalled, completed, "
                             "failed or stopped",
                             (int)len, text);
        }
        filter->statuses |= statuses;
        text += len;
    } while (*text++);
    return true;
}

bool job_filter_takes_name(const struct job_filter *filter, const char *name)
{
    /* A name has a hyphen where the user typed a dot or an underscore. */
    SCOPED(freep) char *pattern = xstrdup(filter->pattern ?: "");
    for (char *at = pattern; (at = strpbrk(at, "._"));) {
        *at = '-';
    }
    return strpbrk(pattern, "*?[") ? fnmatch(pattern, name, FNM_CASEFOLD) == 0
                                   : strcasestr(name, pattern) != NULL;
}

bool job_filter_takes_state(const struct job_filter *filter, const struct state *state)
{
    unsigned statuses = 1U << state->status;
    if (!state_has_ended(state)) {
        bool is_stuck = json_object_get(state->fields, FIELD_STALL) ||
                        json_object_get(state->fields, FIELD_FROZEN);
        statuses |= is_stuck ? STALLED : 0;
        statuses |= str_eq(state_current(state)->status, STATE_QUEUED) ? QUEUED : 0;
    }
    return !filter->statuses || (filter->statuses & statuses);
}

static bool has_tag(const json_t *tags, const char *wanted)
{
    size_t i;
    const json_t *tag;
    json_array_foreach(tags, i, tag) {
        const char *rest = str_after(wanted, json_get_str(tag, "Key") ?: "");
        if (rest && (!*rest || (*rest == '=' && str_eq(rest + 1, json_get_str(tag, "Value"))))) {
            return true;
        }
    }
    return false;
}

bool job_filter_takes_tags(const struct job_filter *filter, const json_t *tags)
{
    VEC_EACH(wanted, &filter->tags) {
        if (!has_tag(tags, *wanted)) {
            return false;
        }
    }
    return true;
}
