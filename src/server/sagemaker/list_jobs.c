#include "server/sagemaker/list_jobs.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "job/status/describe_kind.h"

enum { DEFAULT_RESULTS = 10, MAX_RESULTS = 100, MAX_NAME_PART = 63 };

struct query {
    const char *name_part;
    const char *status;
    const char *sort_by;
    const char *order;
    const char *token; /* the sort key of the previous page's last job, so that none is skipped */
    int64_t limit;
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

static char *token_of(const struct db_cursor *cursor, const struct job *job)
{
    const char *text = cursor->by == DB_BY_NAME     ? job->spec->name
                       : cursor->by == DB_BY_STATUS ? state_status_name(job->state.status)
                                                    : "";
    return xasprintf("%s %020" PRId64, text, job->id);
}

static bool place_cursor(const struct query *query, struct db_cursor *cursor, struct error *err)
{
    cursor->by = str_eq(query->sort_by, "Name")     ? DB_BY_NAME
                 : str_eq(query->sort_by, "Status") ? DB_BY_STATUS
                                                    : DB_BY_ID;
    cursor->ascending = str_eq(query->order, "Ascending");
    cursor->part = query->name_part;
    if (str_empty(query->token)) {
        return true;
    }
    const char *space = strchr(query->token, ' ');
    if (!space || !str_to_int(space + 1, 0, INT64_MAX, &cursor->id)) {
        return error_set(err, ERROR_INVALID, "NextToken is not one that this call gave");
    }
    cursor->text = xstrndup(query->token, (size_t)(space - query->token));
    return true;
}

/* Loads no more jobs than it takes to fill the page and to learn that another follows. */
bool list_jobs(const struct call *call, struct error *err)
{
    struct query query = {.name_part = "", .order = "Descending", .limit = DEFAULT_RESULTS};
    SCOPED(db_cursor_done) struct db_cursor cursor = {.kind = call->kind};
    if (!read_query(call, &query, err) || !place_cursor(&query, &cursor, err)) {
        return false;
    }
    if (cursor.by == DB_BY_STATUS) {
        job_refresh_unended(call->db);
    }
    json_t *page = json_array();
    json_object_set_new(call->output, job_kind_word(call->kind, "JobSummaries").text, page);
    SCOPED(freep) char *token = NULL;
    for (const char *name; (name = db_cursor_next(call->db, &cursor, err));) {
        SCOPED(job_done) struct job job = {0};
        struct error gone;
        if (!job_load(&job, call->db, name, &gone) || !matches(call, &query, &job.state)) {
            continue;
        }
        if (json_array_size(page) == (size_t)query.limit) {
            json_set_str(call->output, "NextToken", token);
            break;
        }
        json_array_append_new(page, describe_kind_summary(&job));
        free(TAKE_AND_SET(token, token_of(&cursor, &job)));
    }
    return !cursor.failed;
}
