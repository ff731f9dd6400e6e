/* A job's results, log and metrics as files, each sent in pieces of bounded size. */
#include <string.h>

#include "aws/wire.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "db/metrics.h"
#include "formats/metric_csv.h"
#include "server/core/log_lines.h"
#include "server/web/web_api.h"
#include "server/web/web_auth.h"
#include "server/web/web_store.h"
#include "store/store.h"

#define OUTPUT_PREFIX "output/"

enum { LISTED_FILES = 200, TEXT_PIECE_BYTES = 1024 * 1024, OBJECT_PIECE_BYTES = 8 * 1024 * 1024 };

struct download {
    struct db *db;
    struct job job;
    struct buf *piece;
    bool (*fill)(struct download *download, struct error *err);
    int64_t position; /* a line's number, or a byte's */

    struct metrics *metrics;
    struct strv env; /* the store's */
    struct store *store;
    char *key;
    struct store_object object;
};

struct shelf {
    json_t *files;
    bool has_model;
    bool is_full;
};

/* A model that the job did not store is that of a removed job of the same name. */
static bool is_result(const char *key, bool has_model)
{
    return path_is_confined(key) && !store_key_is_private(key) &&
           (has_model || !str_starts(key, "model"));
}

static bool list_object(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    struct shelf *shelf = arg;
    if (!is_result(key, shelf->has_model)) {
        return true;
    }
    if (json_array_size(shelf->files) == LISTED_FILES) {
        shelf->is_full = true;
        return error_set(err, ERROR_CANCELLED, "only %d of the files are listed", LISTED_FILES);
    }
    json_array_append_new(shelf->files, json_pack("{so sI}", "Key", json_text(key), "Bytes",
                                                  (json_int_t)object->size));
    return true;
}

bool web_download_list(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(store_freep) struct store *store = NULL;
    if (!web_jobs_load(call, &job, err)) {
        return false;
    }
    web_store_environment(call->config, job.spec, &env);
    if (!store_open_in(&env, job.spec->output_uri, &store, err)) {
        return false;
    }
    struct shelf shelf = {.files = json_array(), .has_model = job_has_model(&job)};
    struct progress progress;
    progress_init(&progress, WEB_STORE_TIMEOUT_MS);
    struct error trouble;
    if (!store_list(store, "", list_object, &shelf, &progress, &trouble)) {
        if (!shelf.is_full) {
            (void)web_store_explain(&env, job.spec->output_uri, &trouble);
        }
        json_set_str(call->output, shelf.is_full ? "Note" : "Trouble", trouble.text);
    }
    json_object_set_new(call->output, "Files", shelf.files);
    return true;
}

static bool add_line(const struct log_lines_line *line, void *arg)
{
    struct download *download = arg;
    const struct strv *hosts = &download->job.spec->hosts;
    if (hosts->len > 1 && line->stream != LOGFILE_SPOTTER) {
        buf_printf(download->piece, "[%s] ", hosts->items[line->host]);
    }
    buf_add(download->piece, line->text, line->len);
    buf_add_char(download->piece, '\n');
    download->position = line->number + 1;
    return download->piece->len < TEXT_PIECE_BYTES;
}

static bool fill_log(struct download *download, struct error *err)
{
    SCOPED(log_lines_closep) struct log_lines *transcript = NULL;
    return log_lines_open(&download->job, LOG_LINES_ALL_HOSTS, &transcript, err) &&
           log_lines_scan(transcript, download->position, false, add_line, download, err);
}

static void add_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    (void)series;
    struct download *download = arg;
    metric_csv_add(download->piece, download->job.spec->hosts.items[host], point);
}

static bool fill_metrics(struct download *download, struct error *err)
{
    if (!download->metrics) {
        download->metrics = metrics_open(download->job.dir, download->job.spec);
        buf_add_str(download->piece, METRIC_CSV_HEADER);
    }
    bool ok = true;
    for (bool more = true; ok && more && download->piece->len < TEXT_PIECE_BYTES;) {
        ok = metrics_read(download->metrics, add_point, download, &more, err);
    }
    return ok;
}

static bool add_bytes(void *piece, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)offset;
    (void)err;
    buf_add(piece, data, len);
    return true;
}

static bool fill_object(struct download *download, struct error *err)
{
    const struct store_range range = {
        download->position, MIN(download->object.size - download->position, OBJECT_PIECE_BYTES),
        download->object.etag};
    download->position += range.len;
    struct progress progress;
    progress_init(&progress, WEB_STORE_TIMEOUT_MS);
    return range.len == 0 ||
           store_get(download->store, download->key, &range,
                     &(struct store_sink){add_bytes, download->piece}, &progress, NULL, err);
}

static bool open_object(struct download *download, const struct server_config *config,
                        const char *key, struct error *err)
{
    if (!is_result(key, job_has_model(&download->job))) {
        return error_set(err, ERROR_INVALID, "that is not in the job's output");
    }
    download->key = xstrdup(key);
    download->fill = fill_object;
    const char *uri = download->job.spec->output_uri;
    web_store_environment(config, download->job.spec, &download->env);
    struct progress progress;
    progress_init(&progress, WEB_STORE_TIMEOUT_MS);
    return store_open_in(&download->env, uri, &download->store, err) &&
           (store_head(download->store, key, &progress, &download->object, err) ||
            web_store_explain(&download->env, uri, err));
}

/* `ret_suffix` follows the job's name in that of the saved file. */
static bool open_file(struct download *download, const struct server_config *config,
                      const char *file, char **ret_suffix, struct error *err)
{
    const char *key = str_after(file, OUTPUT_PREFIX);
    if (key) {
        *ret_suffix = xasprintf("-%s", path_base(key));
        return open_object(download, config, key, err);
    }
    bool is_log = str_eq(file, "log");
    *ret_suffix = xstrdup(is_log ? ".log" : "-metrics.csv");
    download->fill = is_log ? fill_log : fill_metrics;
    return is_log || str_eq(file, "metrics") ||
           error_set(err, ERROR_NOT_FOUND, "the job has no such file");
}

static void download_done(struct download *download)
{
    store_free(download->store);
    strv_done(&download->env);
    free(download->key);
    metrics_free(download->metrics);
    job_done(&download->job);
    db_free(download->db);
}

bool web_download_link(const struct call *call, struct error *err)
{
    SCOPED(download_done) struct download trial = {0};
    const char *file;
    if (!web_jobs_load(call, &trial.job, err) || !call_required(call, "File", &file, err)) {
        return false;
    }
    /* A browser does not show why a download has failed, so the page learns that beforehand. */
    SCOPED(freep) char *suffix = NULL;
    struct error trouble;
    if (!open_file(&trial, call->config, file, &suffix, &trouble)) {
        json_set_str(call->output, "Trouble", trouble.text);
    }
    SCOPED(freep) char *subject = xasprintf("%s/%s", trial.job.spec->name, file);
    SCOPED(freep) char *ticket = web_auth_make_ticket(call->config, subject, clock_now_ms());
    json_object_set_new(call->output, "Url", json_sprintf(WEB_DOWNLOADS "%s", ticket));
    return true;
}

static bool refill(struct exchange *exchange)
{
    struct download *download = exchange->state;
    struct error err;
    bool ok = download->fill(download, &err);
    if (!ok) {
        log_error("download from %s: %s", download->job.spec->name, err.text);
    }
    return ok;
}

bool web_download_answer(struct exchange *exchange, const char *ticket, struct error *err)
{
    SCOPED(freep) char *file = web_auth_read_ticket(exchange->config, ticket, clock_now_ms());
    if (!file) {
        return error_set(err, ERROR_DENIED,
                         "this link is no longer valid; ask the page for the file again");
    }
    struct reply *reply = &exchange->reply;
    struct download *download = exchange->state = xcalloc(1, sizeof(*download));
    download->piece = &reply->body;
    size_t name_len = strcspn(file, "/");
    SCOPED(freep) char *name = xstrndup(file, name_len);
    SCOPED(freep) char *suffix = NULL;
    if (!db_open(&download->db, err) || !job_load(&download->job, download->db, name, err) ||
        !open_file(download, exchange->config, file + name_len + 1, &suffix, err)) {
        return false;
    }
    struct buf disposition = {0};
    buf_printf(&disposition, "Content-Disposition: attachment; filename*=UTF-8''%s", name);
    wire_add_encoded(&disposition, suffix, "");
    strv_add_owned(&reply->headers, buf_take(&disposition));
    strv_add(&reply->headers, "Content-Type: application/octet-stream");
    reply->status = 200;
    reply->len = download->store ? download->object.size : -1;
    reply->refill = refill;
    return true;
}

void web_download_release(struct exchange *exchange)
{
    struct download *download = exchange->state;
    if (download) {
        download_done(download);
        free(download);
    }
}
