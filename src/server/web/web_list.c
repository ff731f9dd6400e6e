/* The page's list of jobs: searched, counted, sorted and cut into pages. */
#include <math.h>
#include <string.h>

#include "base/str.h"
#include "observe/text/metric_goal.h"
#include "server/web/web_api.h"
#include "server/web/web_facts.h"
#include "server/web/web_rows.h"

#define STALLED "Stalled"

enum { PAGE_JOBS = 50 };

struct query {
    struct strv needles; /* a row's words must hold them all */
    const char *status;  /* "" for any */
    const char *sort;    /* "" for the start, or "name", "time", "parameter:KEY" or "metric:NAME" */
    bool reverse;
    int64_t offset;
    int64_t wall_ms;
};

/* A row, and its value in the sorted column. The kinds keep this order in a reversed list too. */
struct entry {
    struct web_row *row;
    enum { KIND_NUMBER, KIND_TEXT, KIND_NOT_FINITE, KIND_ABSENT } kind;
    double number;
    const char *text;
};

/* Words are parted by spaces, except between double quotes. KEY=VALUE must match whole, or lr=0.1
 * would find lr=0.15 too. */
static void add_needles(struct strv *needles, const char *search)
{
    for (const char *at = search; *(at += strspn(at, " "));) {
        SCOPED(buf_done) struct buf word = {0};
        for (bool quoted = false; *at && (quoted || *at != ' '); at++) {
            quoted ^= *at == '"';
            buf_add(&word, at, *at != '"');
        }
        const char *equals = strchr(buf_str(&word), '=');
        strv_addf(needles, "%s%s%s", equals ? "\n" : "", buf_str(&word),
                  equals && equals[1] ? "\n" : "");
    }
}

static bool matches(const struct web_rows *rows, struct web_row *row, const struct strv *needles)
{
    VEC_EACH(needle, needles) {
        web_rows_read(rows, row);
        if (!strcasestr(row->words, *needle)) {
            return false;
        }
    }
    return true;
}

static void add_one(json_t *counts, const char *status)
{
    json_set_int(counts, status, json_get_int(counts, status, 0) + 1);
}

/* Returns whether the row has the wanted status. A stopping or stalled job is a running one too. */
static bool count_row(const struct web_row *row, const char *wanted, json_t *counts)
{
    bool is_stopping = str_eq(row->status, state_status_name(JOB_STOPPING));
    const char *status = is_stopping ? state_status_name(JOB_IN_PROGRESS) : row->status;
    bool is_stalled = json_get_bool(row->facts, "Stalled") || json_get_bool(row->facts, "Frozen");
    add_one(counts, "All");
    add_one(counts, status);
    if (is_stalled) {
        add_one(counts, STALLED);
    }
    return !*wanted || str_eq(wanted, status) || (is_stalled && str_eq(wanted, STALLED));
}

static void rank_parameter(struct entry *entry, const char *value)
{
    char *end = NULL;
    entry->number = value ? strtod(value, &end) : 0;
    entry->text = value;
    entry->kind = !value                                             ? KIND_ABSENT
                  : end != value && !*end && isfinite(entry->number) ? KIND_NUMBER
                                                                     : KIND_TEXT;
}

/* Whatever is to come first gets the lowest number: the newest, the longest or the best. */
static struct entry rank(const struct web_rows *rows, struct web_row *row,
                         const struct query *query, enum metric_goal goal)
{
    if (!*query->sort) {
        return (struct entry){row, KIND_NUMBER, .number = -(double)row->id};
    }
    if (str_eq(query->sort, "name")) {
        return (struct entry){row, KIND_TEXT, .text = row->name};
    }
    web_rows_read(rows, row);
    struct entry entry = {.row = row};
    const char *key = str_after(query->sort, "parameter:");
    const char *metric = str_after(query->sort, "metric:");
    if (key) {
        rank_parameter(&entry, json_get_str(json_object_get(row->facts, "Parameters"), key));
    } else if (metric) {
        const json_t *value = json_object_get(json_object_get(row->facts, "Metrics"), metric);
        entry.kind = !value ? KIND_ABSENT : json_is_number(value) ? KIND_NUMBER : KIND_NOT_FINITE;
        entry.number = json_number_value(value) * (goal == METRIC_GOAL_HIGHEST ? -1 : 1);
    } else {
        int64_t end_ms = json_get_ms(row->facts, "TrainingEndTime") ?: query->wall_ms;
        entry.number = (double)(json_get_ms(row->facts, "CreationTime") - end_ms);
    }
    return entry;
}

static int compare_entries(const void *left, const void *right, void *reverse)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->kind != b->kind) {
        return a->kind < b->kind ? -1 : 1;
    }
    int order = a->kind == KIND_TEXT ? strverscmp(a->text, b->text)
                                     : (a->number > b->number) - (a->number < b->number);
    return (*(bool *)reverse ? -order : order)
               ?: (a->row->id < b->row->id) - (a->row->id > b->row->id);
}

static void answer(const struct web_rows *rows, struct query *query, json_t *output)
{
    const char *metric = str_after(query->sort, "metric:");
    enum metric_goal goal = metric ? metric_goal_of(metric) : METRIC_GOAL_UNKNOWN;
    json_t *counts = json_ensure_object(output, "Counts");
    VEC(struct entry) found = {0};
    VEC_EACH(row, &rows->all) {
        if (matches(rows, *row, &query->needles) && count_row(*row, query->status, counts)) {
            VEC_PUSH(&found, rank(rows, *row, query, goal));
        }
    }
    if (found.len > 1) {
        qsort_r(found.items, found.len, sizeof(*found.items), compare_entries, &query->reverse);
    }
    json_t *jobs = json_array();
    for (size_t i = (size_t)query->offset; i < found.len && json_array_size(jobs) < PAGE_JOBS;
         i++) {
        struct web_row *row = found.items[i].row;
        web_rows_read(rows, row);
        json_array_append_new(jobs, json_deep_copy(row->facts)); /* it is sent without the lock */
        web_facts_add_goals(output, row->facts);
    }
    free(found.items);
    if (metric) {
        web_facts_add_goal(output, metric);
    }
    json_object_update_new(output, json_pack("{so sI si}", "Jobs", jobs, "Total",
                                             (json_int_t)found.len, "PageSize", PAGE_JOBS));
    web_facts_add_now(output, query->wall_ms);
}

static void query_done(struct query *query)
{
    strv_done(&query->needles);
}

bool web_list_read(const struct call *call, struct error *err)
{
    SCOPED(query_done)
    struct query query = {
        .status = "",
        .sort = "",
        .reverse = json_get_bool(call->input, "Reverse"),
        .wall_ms = clock_wall_ms(),
    };
    const char *search = "";
    if (!call_text(call, "Search", &search, err) ||
        !call_text(call, "Status", &query.status, err) ||
        !call_text(call, "Sort", &query.sort, err) ||
        !call_int(call, "Offset", 0, INT32_MAX, &query.offset, err)) {
        return false;
    }
    add_needles(&query.needles, search);
    SCOPED(web_rows_done) struct web_rows rows = {0};
    if (!web_rows_open(&rows, call->db, err)) {
        return false;
    }
    answer(&rows, &query, call->output);
    return true;
}
