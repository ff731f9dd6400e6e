#include "server/sagemaker/list_trials.h"

#include <string.h>

#include "base/str.h"
#include "job/status/trial_list.h"

#define BY_VALUE "FinalObjectiveMetricValue"

enum { DEFAULT_RESULTS = 10, MAX_RESULTS = 100 };

struct query {
    const char *name;
    const char *status;
    const char *sort_by;
    const char *order;
    int64_t limit;
    int64_t skipped;
};

static bool read_query(const struct call *call, struct query *query, struct error *err)
{
    const char *token = "0";
    return call_required(call, "HyperParameterTuningJobName", &query->name, err) &&
           call_choice(call, "StatusEquals",
                       "InProgress, Completed, Failed, Stopping, Stopped, Deleting", &query->status,
                       err) &&
           call_choice(call, "SortBy", "Name, CreationTime, Status, " BY_VALUE, &query->sort_by,
                       err) &&
           call_choice(call, "SortOrder", "Ascending, Descending", &query->order, err) &&
           call_int(call, "MaxResults", 1, MAX_RESULTS, &query->limit, err) &&
           call_text(call, "NextToken", &token, err) &&
           (str_to_int(*token ? token : "0", 0, TUNING_MAX_TRIALS, &query->skipped) ||
            error_set(err, ERROR_INVALID, "NextToken is not one that this call gave"));
}

/* Names and times of creation are both in the order of the trials' numbers. */
static int compare_trials(const void *left, const void *right, void *arg)
{
    const struct query *query = arg;
    const struct trial *a = left;
    const struct trial *b = right;
    double first = a->curve.last.value;
    double second = b->curve.last.value;
    int order = str_eq(query->sort_by, "Status")
                    ? strcmp(state_status_name(a->status), state_status_name(b->status))
                : !str_eq(query->sort_by, BY_VALUE) ? 0
                : trial_has_score(a) && trial_has_score(b)
                    ? (first > second) - (first < second)
                    : trial_has_score(a) - trial_has_score(b);
    order = order ?: (a->number > b->number) - (a->number < b->number);
    return str_eq(query->order, "Descending") ? -order : order;
}

bool list_trials(const struct call *call, struct error *err)
{
    struct query query = {.limit = DEFAULT_RESULTS};
    SCOPED(job_done) struct job job = {0};
    SCOPED(trial_list_done) struct trial_list list = {0};
    if (!read_query(call, &query, err) ||
        !job_load_kind(&job, call->db, &job_kind_tuning, query.name, err) ||
        !trial_list_read(&list, &job, err)) {
        return false;
    }
    if (list.trials.all.len > 1) {
        qsort_r(list.trials.all.items, list.trials.all.len, sizeof(struct trial), compare_trials,
                &query);
    }
    json_t *page = json_array();
    json_object_set_new(call->output, "TrainingJobSummaries", page);
    int64_t count = 0;
    VEC_EACH(trial, &list.trials.all) {
        if ((query.status && !str_eq(query.status, state_status_name(trial->status))) ||
            (str_eq(query.sort_by, BY_VALUE) && !trial_has_score(trial)) ||
            count++ < query.skipped) {
            continue;
        }
        if (json_array_size(page) == (size_t)query.limit) {
            json_object_set_new(call->output, "NextToken", json_sprintf("%d", (int)count - 1));
            break;
        }
        json_array_append_new(page, trial_list_summary(trial, &list.tuning, job.spec->name));
    }
    return true;
}
