#include "host/serving/transform.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/serving/batches.h"
#include "host/serving/shaping.h"
#include "spec/model.h"
#include "spec/request.h"
#include "spec/spec.h"
#include "sys/thread.h"

#define INPUT_DIR SPEC_BASE_DIR "/input/data/" TRANSFORM_CHANNEL
#define ANSWER_MAX_BYTES (512 * MIB)
#define NEWS_EVERY_MS (30 * SECOND_MS)

enum { PAYLOAD_MIB = 6, TIMEOUT_S = 600 };

struct transform {
    const struct model_server *server;
    struct batches_options options;
    struct shaping shaping;
    struct strv headers;
    int64_t timeout_ms;
    int64_t retries;
    int concurrency;
    bool ends_lines;
    sem_t calls; /* that may be under way */

    pthread_mutex_t reading; /* guards the next two */
    struct batches *batches;
    int64_t batches_read;

    pthread_mutex_t writing; /* guards the rest */
    pthread_cond_t turned;
    int64_t batches_written;
    atomic_bool has_failed;
    struct error *err;
    int file; /* has no name until it is whole */
    int64_t records;
    int64_t files;
    int64_t news_at_ms;
};

static void transform_done(struct transform *transform)
{
    shaping_done(&transform->shaping);
    strv_done(&transform->headers);
    batches_free(transform->batches);
    fd_close(&transform->file);
}

/* What the request leaves open, the model may choose. */
static json_t *settle_parameters(const struct model_server *server, const json_t *request)
{
    const struct model_call call = {
        .path = "/execution-parameters", .timeout_ms = MINUTE_MS, .limit = MIB};
    SCOPED(http_response_done) struct http_response response = {0};
    SCOPED_JSON json_t *wishes = NULL;
    struct error has_none;
    json_t *settled = json_deep_copy(request);
    if (json_get_int(settled, "MaxConcurrentTransforms", 0) == 0) {
        json_object_del(settled, "MaxConcurrentTransforms");
    }
    if (model_server_call(server, call, &response, &has_none) && response.status == 200 &&
        json_parse(buf_str(&response.body), response.body.len, &wishes, &has_none)) {
        static const char *const names[] = {"MaxConcurrentTransforms", "MaxPayloadInMB",
                                            "BatchStrategy"};
        for (size_t i = 0; i < ARRAY_LEN(names); i++) {
            if (!json_object_get(settled, names[i])) {
                request_carry(settled, names[i], wishes, names[i]);
            }
        }
    }
    return settled;
}

static bool add_header(struct strv *headers, const char *name, const char *value, struct error *err)
{
    if (str_empty(value)) {
        return true;
    }
    strv_addf(headers, "%s: %s", name, value);
    return http_can_carry(name, value) ||
           error_set(err, ERROR_INVALID, "the %s cannot be sent as a header", name);
}

static bool read_request(struct transform *transform, const json_t *request, struct error *err)
{
    const char *split = request_get_str(request, "TransformInput.SplitType");
    const char *strategy = json_get_str(request, "BatchStrategy") ?: "";
    const json_t *client = json_object_get(request, "ModelClientConfig");
    int64_t payload_mib = json_get_int(request, "MaxPayloadInMB", PAYLOAD_MIB);
    transform->options = (struct batches_options){
        .split = str_eq(split, "Line")       ? SPLIT_LINE
                 : str_eq(split, "RecordIO") ? SPLIT_RECORDIO
                 : str_eq(split, "TFRecord") ? SPLIT_TFRECORD
                                             : SPLIT_NONE,
        .is_gzip = str_eq(request_get_str(request, "TransformInput.CompressionType"), "Gzip"),
        .is_single = str_eq(strategy, "SingleRecord") || str_eq(strategy, "SINGLE_RECORD"),
        .max_bytes =
            (size_t)((payload_mib > 0 ? MIN(payload_mib, TRANSFORM_MAX_MIB) : TRANSFORM_MAX_MIB) *
                     MIB),
    };
    transform->concurrency =
        (int)MAX(MIN(json_get_int(request, "MaxConcurrentTransforms", 1), TRANSFORM_MAX_CALLS), 1);
    transform->timeout_ms =
        json_get_int(client, "InvocationsTimeoutInSeconds", TIMEOUT_S) * SECOND_MS;
    transform->retries = json_get_int(client, "InvocationsMaxRetries", 0);
    transform->ends_lines =
        str_eq(request_get_str(request, "TransformOutput.AssembleWith"), "Line");
    return add_header(&transform->headers, "content-type",
                      request_get_str(request, "TransformInput.ContentType"), err) &&
           add_header(&transform->headers, "accept",
                      request_get_str(request, "TransformOutput.Accept"), err) &&
           shaping_read(&transform->shaping, request, err);
}

/* Some records of a batch, from the index `first` to before `end`. */
struct span {
    const struct batch *batch;
    size_t first;
    size_t end;
};

static struct shaping_text text_of(const struct batch *batch, size_t first, size_t end)
{
    size_t start = batch_record_start(batch, first);
    return (struct shaping_text){batch->data.data + start, batch_record_start(batch, end) - start};
}

/* If the fault is known to be one record's, narrows the span to it. */
static bool ask(struct transform *transform, struct span *span, struct http_response *response,
                struct error *err)
{
    SCOPED(buf_done) struct buf filtered = {0};
    for (size_t i = span->first; transform->shaping.input_filter && i < span->end; i++) {
        if (!shaping_add_input(&transform->shaping, text_of(span->batch, i, i + 1), &filtered,
                               err)) {
            *span = (struct span){span->batch, i, i + 1};
            return false;
        }
    }
    struct shaping_text body = filtered.data ? (struct shaping_text){filtered.data, filtered.len}
                                             : text_of(span->batch, span->first, span->end);
    const struct model_call call = {.path = "/invocations",
                                    .headers = &transform->headers,
                                    .body = body.data,
                                    .body_len = body.len,
                                    .timeout_ms = transform->timeout_ms,
                                    .limit = ANSWER_MAX_BYTES};
    bool ok = false;
    for (int64_t tries = 0; !ok && tries <= transform->retries; tries++) {
        http_response_done(response);
        *response = (struct http_response){0};
        ok = model_server_call(transform->server, call, response, err) &&
             (response->status / 100 == 2 || model_server_refusal(response, err));
    }
    return ok;
}

/* Halves a span that the model has refused, for as long as it refuses one of the halves. */
static void find_culprit(struct transform *transform, struct span *span, struct error *err)
{
    while (span->end - span->first > 1) {
        size_t middle = span->first + (span->end - span->first) / 2;
        struct span halves[] = {{span->batch, span->first, middle},
                                {span->batch, middle, span->end}};
        struct span *refused = NULL;
        for (size_t i = 0; i < ARRAY_LEN(halves) && !refused; i++) {
            SCOPED(http_response_done) struct http_response response = {0};
            struct error why;
            if (!ask(transform, &halves[i], &response, &why) && response.status) {
                refused = &halves[i];
                *err = why;
            }
        }
        if (!refused) {
            return;
        }
        *span = *refused;
    }
}

static bool shape_answers(const struct shaping *shaping, struct span *span, struct buf *answers,
                          struct error *err)
{
    SCOPED(buf_done) struct buf shaped = {0};
    const char *at = buf_str(answers);
    const char *end = at + answers->len;
    size_t i = 0;
    for (; i < span->end && at < end; i++) {
        bool takes_all = span->end == 1 && shaping->is_answer_json;
        const char *line_end = (takes_all ? NULL : memchr(at, '\n', (size_t)(end - at))) ?: end;
        if (!shaping_add_output(shaping, text_of(span->batch, i, i + 1),
                                (struct shaping_text){at, (size_t)(line_end - at)}, &shaped, err)) {
            *span = (struct span){span->batch, i, i + 1};
            return false;
        }
        at = line_end + (line_end < end);
    }
    if (i < span->end || at + strspn(at, "\r\n") < end) {
        return error_set(err, ERROR_INVALID,
                         "DataProcessing needs a line for each of the %zu records, and the model "
                         "answered with %s",
                         span->end, i < span->end ? "fewer" : "more");
    }
    shaped = TAKE_AND_SET(*answers, shaped);
    return true;
}

/* The caller has taken one of the `calls`. */
static bool answer(struct transform *transform, const struct batch *batch,
                   struct http_response *response, struct error *err)
{
    struct span span = {batch, 0, batch->records.len};
    struct buf *body = &response->body;
    bool ok = ask(transform, &span, response, err);
    if (!ok && response->status) {
        find_culprit(transform, &span, err);
    } else if (!ok && err->kind != ERROR_INVALID && transform->concurrency > 1) {
        error_hint(err, "other records were under way too, and MaxConcurrentTransforms=1 would "
                        "show which is the cause");
    }
    sem_post(&transform->calls);
    if (!ok || (shaping_changes_answers(&transform->shaping) &&
                !shape_answers(&transform->shaping, &span, body, err))) {
        return batches_blame(transform->batches, batch, span.first, span.end, err);
    }
    if (transform->ends_lines && (body->len == 0 || body->data[body->len - 1] != '\n')) {
        buf_add_char(body, '\n');
    }
    return true;
}

/* A file system that cannot link a nameless file gets a copy. */
static bool give_name(int file, const char *path, struct error *err)
{
    SCOPED(freep) char *own = xasprintf("/proc/self/fd/%d", file);
    if (fchmod(file, 0644) == 0 && linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0) {
        return true;
    }
    SCOPED(fd_close) int copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (copy < 0 || lseek(file, 0, SEEK_SET) < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    bool ok = fd_copy(file, copy, err);
    if (!ok) {
        unlink(path);
    }
    return ok;
}

static bool write_answers(struct transform *transform, const struct batch *batch,
                          const struct buf *answers, struct error *err)
{
    if ((transform->file < 0 && !fs_open_nameless(TRANSFORM_OUTPUT_DIR, &transform->file, err)) ||
        !fd_write_all(transform->file, buf_str(answers), answers->len, err)) {
        return error_wrap(err, "write the answers to %s", batch->file);
    }
    transform->records += (int64_t)batch->records.len;
    if (clock_now_ms() >= transform->news_at_ms) {
        transform->news_at_ms = clock_now_ms() + NEWS_EVERY_MS;
        log_info("%" PRId64 " records so far; now in %s", transform->records, batch->file);
    }
    if (!batch->ends_file) {
        return true;
    }
    transform->files++;
    SCOPED(fd_close) int file = TAKE_FD(transform->file);
    SCOPED(freep) char *path = xasprintf(TRANSFORM_OUTPUT_DIR "/%s.out", batch->file);
    SCOPED(freep) char *folder = path_dir(path);
    return fs_mkdirs(folder, 0777, err) && give_name(file, path, err);
}

/* Batches end in the order in which they were read, so the first failure is the earliest. */
static void *work(void *arg)
{
    struct transform *transform = arg;
    SCOPED(batch_done) struct batch batch = {0};
    while (!transform->has_failed) {
        SCOPED(http_response_done) struct http_response response = {0};
        struct error err;
        pthread_mutex_lock(&transform->reading);
        bool ok = batches_next(transform->batches, &batch, &err);
        int64_t turn = transform->batches_read++;
        bool has_records = ok && batch.records.len > 0;
        if (has_records) {
            sem_wait(&transform->calls); /* under the lock, so that the model gets them in order */
        }
        pthread_mutex_unlock(&transform->reading);
        ok = has_records ? answer(transform, &batch, &response, &err) : ok;

        pthread_mutex_lock(&transform->writing);
        while (transform->batches_written < turn) {
            pthread_cond_wait(&transform->turned, &transform->writing);
        }
        if (batch.file && !transform->has_failed &&
            !(ok && write_answers(transform, &batch, &response.body, &err))) {
            *transform->err = err;
            transform->has_failed = true;
        }
        transform->batches_written++;
        pthread_cond_broadcast(&transform->turned);
        pthread_mutex_unlock(&transform->writing);
        if (!batch.file) {
            break;
        }
    }
    return NULL;
}

bool transform_run(const struct model_server *server, const json_t *request, struct error *err)
{
    SCOPED(transform_done)
    struct transform transform = {.server = server,
                                  .reading = PTHREAD_MUTEX_INITIALIZER,
                                  .writing = PTHREAD_MUTEX_INITIALIZER,
                                  .turned = PTHREAD_COND_INITIALIZER,
                                  .err = err,
                                  .file = -1,
                                  .news_at_ms = clock_now_ms() + NEWS_EVERY_MS};
    SCOPED_JSON json_t *settled = settle_parameters(server, request);
    if (!read_request(&transform, settled, err) ||
        !batches_open(INPUT_DIR, &transform.options, &transform.batches, err)) {
        return false;
    }
    /* One thread more than calls, so that the model need not wait while we read and write. */
    sem_init(&transform.calls, 0, (unsigned)transform.concurrency);
    pthread_t helpers[TRANSFORM_MAX_CALLS];
    int count = transform.concurrency;
    for (int i = 0; i < count; i++) {
        helpers[i] = thread_start(work, &transform);
    }
    work(&transform);
    for (int i = 0; i < count; i++) {
        pthread_join(helpers[i], NULL);
    }
    sem_destroy(&transform.calls);
    if (!transform.has_failed) {
        log_info("transformed %" PRId64 " records of %" PRId64 " files", transform.records,
                 transform.files);
    }
    return !transform.has_failed;
}
