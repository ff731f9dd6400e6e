/* CloudWatch Logs, read-only. Each host has one stream for all attempts, from the job's creation
 * on. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "server/core/json_protocol.h"
#include "server/core/log_lines.h"
#include "spec/request.h"

#define PAGE_MAX_BYTES MIB

enum { MAX_STREAMS = 50, MAX_EVENTS = 10000 };

/* A line's place in its job is its host's index times this, plus its number. */
#define LINES_PER_HOST (INT64_C(1) << 40)

struct stream {
    const struct job *job;
    size_t host;
    char *name;
};

struct streams {
    VEC(struct stream) all;
};

/* The lines of one answer, from one stream or several. */
struct page {
    int64_t start_ms;
    int64_t end_ms;
    int64_t limit;
    struct strv terms; /* that a line must all hold */
    bool name_streams;
    json_t *events;
    int64_t bytes;
};

static void page_done(struct page *page)
{
    strv_done(&page->terms);
}

static void streams_done(struct streams *streams)
{
    VEC_EACH(stream, &streams->all) {
        free(stream->name);
    }
    free(streams->all.items);
}

/* Those whose names start with `prefix`, in the order of their hosts. */
static void find_streams(const struct job *job, const char *prefix, struct streams *streams)
{
    for (size_t host = 0; host < job->spec->hosts.len; host++) {
        SCOPED(freep)
        char *name =
            job->spec->kind == &job_kind_endpoint
                ? xasprintf("%s/%s",
                            request_get_str(job->spec->own_request, "Variant.VariantName") ?: "",
                            job->spec->name)
                : xasprintf("%s/%s-%" PRId64, job->spec->name, job->spec->hosts.items[host],
                            job->state.created_ms / SECOND_MS);
        if (str_starts(name, prefix)) {
            VEC_PUSH(&streams->all, (struct stream){job, host, TAKE(name)});
        }
    }
}

static int64_t save_name_of(const struct stream *stream, int64_t number)
{
    return (int64_t)stream->host * LINES_PER_HOST + number;
}

static const char *group_of(const struct call *call)
{
    return json_get_str(call->input, "logGroupName")
               ?: json_get_str(call->input, "logGroupIdentifier") ?: "";
}

/* Each endpoint has a group of its own, with a stream for each of its jobs. */
static const char *endpoint_of(const struct call *call)
{
    return str_after(group_of(call), job_kind_endpoint.log_group);
}

static const struct job_kind *kind_of(const struct call *call)
{
    const struct job_kind *const *kind = job_kinds;
    while (*kind && !str_eq(group_of(call), (*kind)->log_group)) {
        kind++;
    }
    return endpoint_of(call) ? &job_kind_endpoint : *kind;
}

static char *job_of_stream(const struct call *call, const char *stream)
{
    return endpoint_of(call) ? xstrdup(path_base(stream)) : xstrndup(stream, strcspn(stream, "/"));
}

static bool check_group(const struct call *call, struct error *err)
{
    return kind_of(call) ||
           error_set(err, ERROR_NOT_FOUND, "the only log groups are %s, %s, %s and %sNAME",
                     job_kind_training.log_group, job_kind_processing.log_group,
                     job_kind_transform.log_group, job_kind_endpoint.log_group);
}

/* Loads the job only if its streams' names may start with `prefix`. */
static void load_matching(const struct call *call, const char *name, const char *prefix,
                          struct job *job, struct streams *streams)
{
    struct error gone;
    const char *endpoint = endpoint_of(call);
    if ((endpoint || str_starts(name, prefix) || str_starts(prefix, name)) &&
        job_load(job, call->db, name, &gone) &&
        str_eq(endpoint, json_get_str(job->spec->own_request, "EndpointName"))) {
        find_streams(job, prefix, streams);
    }
}

/* The jobs by name, from the one that the token starts with. */
static struct db_cursor cursor_at(const struct call *call, const char *token, bool descending)
{
    return (struct db_cursor){
        .by = DB_BY_NAME,
        .kind = kind_of(call),
        .ascending = !descending,
        .text = *token && *token != '/' ? xstrndup(token, strcspn(token, "/")) : NULL,
        .id = descending ? INT64_MAX : -1,
    };
}

/* NULL too once the page is full. */
static const char *next_name(const struct call *call, struct db_cursor *cursor, struct error *err)
{
    return json_object_get(call->output, "nextToken") ? NULL
                                                      : db_cursor_next(call->db, cursor, err);
}

static int compare_streams(const void *a, const void *b)
{
    return strcmp(((const struct stream *)a)->name, ((const struct stream *)b)->name);
}

/* There is a nextToken only if there really is more, and a page of the greatest size takes all of
 * its last job: SDK v2 never sends the token back, and would loop. */
static void list_streams(const struct call *call, struct streams *streams, const char *token,
                         size_t limit)
{
    json_t *list = json_object_get(call->output, "logStreams");
    bool descending = json_get_bool(call->input, "descending");
    bool whole = limit == MAX_STREAMS && json_array_size(list) < limit;
    VEC_SORT(&streams->all, compare_streams);
    for (size_t i = 0; i < streams->all.len; i++) {
        const struct stream *stream =
            &streams->all.items[descending ? streams->all.len - 1 - i : i];
        const char *job = stream->job->spec->name;
        if (str_starts(str_after(token, job) ?: "", "/") &&
            (descending ? strcmp(stream->name, token) > 0 : strcmp(stream->name, token) < 0)) {
            continue;
        }
        if (!whole && json_array_size(list) >= limit) {
            json_set_str(call->output, "nextToken", stream->name);
            return;
        }
        json_array_append_new(list,
                              json_pack("{ss sI}", "logStreamName", stream->name, "creationTime",
                                        (json_int_t)stream->job->state.created_ms));
    }
}

static bool describe_streams(const struct call *call, struct error *err)
{
    const char *prefix = "";
    const char *token = "";
    const char *order = NULL;
    int64_t limit = MAX_STREAMS;
    if (!check_group(call, err) || !call_text(call, "logStreamNamePrefix", &prefix, err) ||
        !call_text(call, "nextToken", &token, err) ||
        !call_int(call, "limit", 1, MAX_STREAMS, &limit, err) ||
        !call_choice(call, "orderBy", "LogStreamName", &order, err)) {
        return false;
    }
    json_object_set_new(call->output, "logStreams", json_array());
    SCOPED(freep) char *first = job_of_stream(call, token);
    SCOPED(db_cursor_done)
    struct db_cursor cursor = cursor_at(call, first, json_get_bool(call->input, "descending"));
    for (const char *name; (name = next_name(call, &cursor, err));) {
        SCOPED(job_done) struct job job = {0};
        SCOPED(streams_done) struct streams streams = {0};
        load_matching(call, name, prefix, &job, &streams);
        list_streams(call, &streams, token, (size_t)limit);
    }
    return !cursor.failed;
}

static bool page_init(struct page *page, const struct call *call, struct error *err)
{
    *page = (struct page){.end_ms = NEVER_MS, .limit = MAX_EVENTS, .events = json_array()};
    json_object_set_new(call->output, "events", page->events);
    return check_group(call, err) &&
           call_int(call, "startTime", 0, NEVER_MS, &page->start_ms, err) &&
           call_int(call, "endTime", 0, NEVER_MS, &page->end_ms, err) &&
           call_int(call, "limit", 1, MAX_EVENTS, &page->limit, err);
}

static bool page_is_full(const struct page *page)
{
    return json_array_size(page->events) >= (size_t)page->limit || page->bytes >= PAGE_MAX_BYTES;
}

/* Adds the line at the end of the page or at its start, if it has the terms. */
static bool page_add(struct page *page, const struct stream *stream, struct log_lines *transcript,
                     int64_t number, bool at_end, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    int64_t time_ms;
    if (!log_lines_read(transcript, number, &text, &time_ms, err)) {
        return false;
    }
    VEC_EACH(term, &page->terms) {
        if (!memmem(text.data, text.len, *term, strlen(*term))) {
            return true;
        }
    }
    json_t *event = json_pack("{sI sI ss%}", "timestamp", (json_int_t)time_ms, "ingestionTime",
                              (json_int_t)time_ms, "message", text.data, text.len);
    if (page->name_streams) {
        json_set_str(event, "logStreamName", stream->name);
        json_object_set_new(
            event, "eventId",
            json_sprintf("%" PRId64 "-%" PRId64, stream->job->id, save_name_of(stream, number)));
    }
    json_array_insert_new(page->events, at_end ? json_array_size(page->events) : 0, event);
    page->bytes += (int64_t)text.len;
    return true;
}

/* The line's number that ends a token. */
static bool token_number(const char *token, bool has_direction, int64_t *ret_number,
                         struct error *err)
{
    const char *slash = strchr(token, '/');
    return (slash && (!has_direction || str_starts(token, "f/") || str_starts(token, "b/")) &&
            str_to_int(slash + 1, 0, INT64_MAX, ret_number)) ||
           error_set(err, ERROR_INVALID, "nextToken is not one that this server gave");
}

static bool load_stream(const struct call *call, struct job *job, struct streams *streams,
                        struct error *err)
{
    const char *asked;
    if (!call_required(call, "logStreamName", &asked, err)) {
        return false;
    }
    SCOPED(freep) char *name = job_of_stream(call, asked);
    if (!job_load_kind(job, call->db, kind_of(call), name, err)) {
        return false;
    }
    find_streams(job, asked, streams);
    return (streams->all.len == 1 && str_eq(streams->all.items[0].name, asked)) ||
           error_set(err, ERROR_NOT_FOUND, "there is no stream %s", asked);
}

static bool get_events(const struct call *call, struct error *err)
{
    SCOPED(page_done) struct page page = {0};
    SCOPED(job_done) struct job job = {0};
    SCOPED(streams_done) struct streams streams = {0};
    SCOPED(log_lines_closep) struct log_lines *transcript = NULL;
    const char *token = NULL;
    int64_t first;
    int64_t end;
    if (!page_init(&page, call, err) || !call_text(call, "nextToken", &token, err) ||
        !load_stream(call, &job, &streams, err) ||
        !log_lines_open(&job, streams.all.items[0].host, &transcript, err) ||
        !log_lines_find(transcript, page.start_ms, &first, err) ||
        !log_lines_find(transcript, page.end_ms, &end, err)) {
        return false;
    }
    bool forward = token ? token[0] == 'f' : json_get_bool(call->input, "startFromHead");
    int64_t low = forward ? first : end;
    if (token && !token_number(token, true, &low, err)) {
        return false;
    }
    low = forward ? low : MIN(low, log_lines_count(transcript));
    int64_t high = low;
    while ((forward ? high < end : low > first) && !page_is_full(&page)) {
        if (!page_add(&page, streams.all.items, transcript, forward ? high++ : --low, forward,
                      err)) {
            return false;
        }
    }
    json_object_set_new(call->output, "nextForwardToken", json_sprintf("f/%" PRId64, high));
    json_object_set_new(call->output, "nextBackwardToken", json_sprintf("b/%" PRId64, low));
    return true;
}

/* Words and "quoted phrases", which is the simplest of CloudWatch's pattern languages. */
static bool parse_pattern(const char *pattern, struct strv *terms, struct error *err)
{
    while (*(pattern += strspn(pattern, " "))) {
        if (strchr("{[%?-", *pattern)) {
            return error_set(err, ERROR_INVALID,
                             "filterPattern: only words and \"quoted phrases\" are supported");
        }
        bool quoted = *pattern == '"';
        size_t len = strcspn(pattern + quoted, quoted ? "\"" : " ");
        strv_add_owned(terms, xstrndup(pattern + quoted, len));
        pattern += quoted + len;
        pattern += *pattern == '"';
    }
    return true;
}

static bool is_selected(const struct call *call, const struct stream *stream,
                        const struct page *page)
{
    const struct job *job = stream->job;
    SCOPED(strv_done) struct strv wanted = {0};
    json_to_strings(json_object_get(call->input, "logStreamNames"), &wanted);
    bool over = state_has_ended(&job->state) && job->state.ended_ms < page->start_ms;
    return !over && (wanted.len == 0 || strv_has(&wanted, stream->name));
}

static bool filter_stream(const struct call *call, const struct stream *stream, int64_t from,
                          struct page *page, struct error *err)
{
    SCOPED(log_lines_closep) struct log_lines *transcript = NULL;
    int64_t first;
    int64_t end;
    if (!log_lines_open(stream->job, stream->host, &transcript, err) ||
        !log_lines_find(transcript, page->start_ms, &first, err) ||
        !log_lines_find(transcript, page->end_ms + (page->end_ms < NEVER_MS), &end, err)) {
        return false;
    }
    for (int64_t number = MAX(first, from - save_name_of(stream, 0)); number < end; number++) {
        if (page_is_full(page)) {
            json_object_set_new(
                call->output, "nextToken",
                json_sprintf("%s/%" PRId64, stream->job->spec->name, save_name_of(stream, number)));
            break;
        }
        if (!page_add(page, stream, transcript, number, true, err)) {
            return false;
        }
    }
    return true;
}

static bool filter_events(const struct call *call, struct error *err)
{
    SCOPED(page_done) struct page page = {0};
    const char *prefix = "";
    const char *pattern = "";
    const char *token = "/0";
    int64_t from;
    if (!page_init(&page, call, err) || !call_text(call, "logStreamNamePrefix", &prefix, err) ||
        !call_text(call, "filterPattern", &pattern, err) ||
        !parse_pattern(pattern, &page.terms, err) || !call_text(call, "nextToken", &token, err) ||
        !token_number(token, false, &from, err)) {
        return false;
    }
    page.name_streams = true;
    SCOPED(db_cursor_done) struct db_cursor cursor = cursor_at(call, token, false);
    for (const char *name; (name = next_name(call, &cursor, err));) {
        SCOPED(job_done) struct job job = {0};
        bool continued = str_starts(str_after(token, name) ?: "", "/");
        SCOPED(streams_done) struct streams streams = {0};
        load_matching(call, name, prefix, &job, &streams);
        VEC_EACH(stream, &streams.all) {
            if (!json_object_get(call->output, "nextToken") && is_selected(call, stream, &page) &&
                !filter_stream(call, stream, continued ? from : 0, &page, err)) {
                return false;
            }
        }
    }
    return !cursor.failed;
}

static void answer(struct exchange *exchange)
{
    static const struct operation operations[] = {
        {"DescribeLogStreams", .run = describe_streams},
        {"GetLogEvents", .run = get_events},
        {"FilterLogEvents", .run = filter_events},
        {0},
    };
    static const struct json_api api = {
        .service = &service_logs,
        .target_prefix = "Logs_20140328.",
        .operations = operations,
        .invalid = "InvalidParameterException",
        .not_found = "ResourceNotFoundException",
    };
    json_protocol_answer(exchange, &api);
}

const struct service service_logs = {"logs", .answer = answer, .refuse = json_protocol_refuse};
