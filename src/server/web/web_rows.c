#include "server/web/web_rows.h"

#include <pthread.h>

#include "base/buf.h"
#include "base/map.h"
#include "base/str.h"
#include "job/status/describe.h"
#include "server/web/web_facts.h"

static struct map kept; /* by name */
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

static void row_free(void *arg)
{
    struct web_row *row = arg;
    if (row) {
        free(row->name);
        free(row->stored_tags);
        free(row->status);
        json_decref(row->facts);
        free(row->words);
        free(row);
    }
}

static void add_row(const struct db_outline *outline, void *arg)
{
    struct web_rows *rows = arg;
    struct web_row *row = map_remove(&kept, outline->name);
    if (!row || !row->ended || row->id != outline->id || !str_eq(row->stored_tags, outline->tags)) {
        row_free(row);
        row = xmalloc(sizeof(*row));
        *row = (struct web_row){
            .id = outline->id,
            .name = xstrdup(outline->name),
            .stored_tags = xstrdup(outline->tags),
            .status = xstrdup(outline->status),
            .ended = outline->ended,
        };
    }
    VEC_PUSH(&rows->all, row);
}

bool web_rows_open(struct web_rows *rows, struct db *db, struct error *err)
{
    *rows = (struct web_rows){.db = db};
    pthread_mutex_lock(&kept_lock);
    if (!db_outlines(db, add_row, rows, err)) {
        return false;
    }
    VEC_EACH(row, &rows->all) {
        if (!(*row)->ended) {
            web_rows_read(rows, *row);
        }
    }
    return true;
}

void web_rows_done(struct web_rows *rows)
{
    map_done_with(&kept, row_free); /* those of removed jobs */
    VEC_EACH(row, &rows->all) {
        map_put(&kept, (*row)->name, *row);
    }
    free(rows->all.items);
    pthread_mutex_unlock(&kept_lock);
}

static json_t *read_facts(struct db *db, struct web_row *row)
{
    SCOPED(job_done) struct job job = {0};
    struct error err;
    if (!job_load(&job, db, row->name, &err)) {
        row->ended = false; /* so that it is tried again */
        return json_pack("{ss ss so s{} s{} s{}}", "TrainingJobName", row->name,
                         "TrainingJobStatus", "Unknown", "Message", json_text(err.text),
                         "Parameters", "Tags", "Metrics");
    }
    json_t *facts = web_facts_take(&job);
    const struct state *state = &job.state;
    json_object_update_new(facts, describe_summary(&job));
    json_object_update_new(facts, describe_troubles(state, clock_wall_ms()));
    json_set_str(facts, "Kind", job.spec->kind->name);
    json_set_str(facts, "Message", state->failure_reason ?: state_current(state)->message);
    str_assign(&row->status, state_status_name(state->status));
    return facts;
}

static void add_pairs(struct buf *words, const json_t *pairs)
{
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)pairs, key, value) {
        buf_printf(words, "%s=%s\n", key, json_string_value(value) ?: "");
    }
}

void web_rows_read(const struct web_rows *rows, struct web_row *row)
{
    if (row->facts) {
        return;
    }
    row->facts = read_facts(rows->db, row);
    struct buf words = {0};
    buf_printf(&words, "\n%s\n", row->name);
    add_pairs(&words, json_object_get(row->facts, "Parameters"));
    add_pairs(&words, json_object_get(row->facts, "Tags"));
    if (str_eq(row->status, state_status_name(JOB_FAILED))) {
        buf_printf(&words, "%s\n", json_get_str(row->facts, "Message") ?: "");
    }
    row->words = buf_take(&words);
}
