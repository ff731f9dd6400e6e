#include "server/sagemaker_list.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "job/describe.h"

enum { DEFAULT_RESULTS = 10, MAX_RESULTS = 100, MAX_NAME_PART = 63 };

struct query {
    const char *name_part;
    const char *status;
    const char *sort_by;
    const char *order;
    const char *token; /* the sort key of the previous page's last job, so that none is skipped */
    int64_t limit;
};

struct row {
    char *key;
    json_t *summary;
};

static bool check_bounds(const struct call *call, struct error *err)
{
    static const char *const names[] = {"CreationTimeAfter", "CreationTimeBefore",
                                        "LastModifiedTimeAfter", "LastModifiedTimeBefore"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const json_t *bound = json_object_get(call->input, names[i]);
        if (bound && !json_is_number(bound)) {
            return error_set(err, ERROR_INVALID, "%s must be a number of seconds since 1970",
                             names[i]);
        }
    }
    return true;
}

static bool read_query(const struct call *call, struct query *query, struct error *err)
{
    return check_bounds(call, err) && call_text(call, "NameContains", &query->name_part, err) &&
           (strlen(query->name_part) <= MAX_NAME_PART ||
            error_set(err, ERROR_INVALID, "NameContains may have at most %d characters",
                      MAX_NAME_PART)) &&
           call_choice(call, "StatusEquals",
                       "InProgress, Completed, Failed, Stopping, Stopped, Deleting", &query->status,
                       err) &&
           call_choice(call, "SortBy", "Name, CreationTime, Status", &query->sort_by, err) &&
           call_choice(call, "SortOrder", "Ascending, Descending", &query->order, err) &&
           call_text(call, "NextToken", &query->token, err) &&
           call_int(call, "MaxResults", 1, MAX_RESULTS, &query->limit, err);
}

static bool within(const struct call *call, const char *after, const char *before, int64_t wall_ms)
{
    const json_t *low = json_object_get(call->input, after);
    const json_t *high = json_object_get(call->input, before);
    double seconds = (double)wall_ms / SECOND_MS;
    return (!low || seconds > json_number_value(low)) &&
           (!high || seconds < json_number_value(high));
}

static bool matches(const struct call *call, const struct query *query, const struct state *state)
{
    /* No job here has a warm pool or a training plan. */
    return !json_object_get(call->input, "WarmPoolStatusEquals") &&
           !json_object_get(call->input, "TrainingPlanArnEquals") &&
           (!query->status || str_eq(query->status, state_status_name(state->status))) &&
           within(call, "CreationTimeAfter", "CreationTimeBefore", state->created_ms) &&
           within(call, "LastModifiedTimeAfter", "LastModifiedTimeBefore", state->modified_ms);
}

static char *sort_key(const struct query *query, const struct job *job)
{
    const char *first = str_eq(query->sort_by, "Name")     ? job->spec->name
                        : str_eq(query->sort_by, "Status") ? state_status_name(job->state.status)
                                                           : "";
    return xasprintf("%s %020" PRId64, first, job->id);
}

static int compare_rows(const void *a, const void *b)
{
    return strcmp(((const struct row *)a)->key, ((const struct row *)b)->key);
}

bool sagemaker_list(const struct call *call, struct error *err)
{
    struct query query = {.name_part = "", .order = "Descending", .limit = DEFAULT_RESULTS};
    SCOPED(strv_done) struct strv names = {0};
    if (!read_query(call, &query, err) || !db_names(call->db, &names, err)) {
        return false;
    }
    bool ascending = str_eq(query.order, "Ascending");
    VEC(struct row) rows = {0};
    VEC_EACH(name, &names) {
        SCOPED(job_done) struct job job = {0};
        struct error gone;
        if (!strstr(*name, query.name_part) || !job_load(&job, call->db, *name, &gone) ||
            !matches(call, &query, &job.state)) {
            continue;
        }
        SCOPED(freep) char *key = sort_key(&query, &job);
        if (!query.token ||
            (ascending ? strcmp(key, query.token) > 0 : strcmp(key, query.token) < 0)) {
            VEC_PUSH(&rows, (struct row){TAKE(key), describe_summary(&job)});
        }
    }
    VEC_SORT(&rows, compare_rows);
    json_t *page = json_array();
    for (size_t i = 0; i < rows.len; i++) {
        const struct row *row = &rows.items[ascending ? i : rows.len - 1 - i];
        if (i < (size_t)query.limit) {
            json_array_append(page, row->summary);
        }
        if (i + 1 == (size_t)query.limit && i + 1 < rows.len) {
            json_set_str(call->output, "NextToken", row->key);
        }
        json_decref(row->summary);
        free(row->key);
    }
    free(rows.items);
    json_object_set_new(call->output, "TrainingJobSummaries", page);
    return true;
}
