/* A page of a job's log, or of the lines in it that hold some text. */
#include <string.h>

#include "base/clock.h"
#include "server/core/log_lines.h"
#include "server/web/web_api.h"

enum {
    PAGE_LINES = 300,
    PAGE_BYTES = 256 * 1024,
    SEARCH_MS = 250, /* then the transcript is let go, and the page asks for the rest */
    LINES_PER_CLOCK = 1024,
};

struct page {
    struct buf wanted; /* in lower case */
    struct buf folded;
    bool backwards;
    int64_t next; /* where the following page starts */
    int64_t deadline_ms;
    size_t bytes;
    json_t *lines;
};

static void page_done(struct page *page)
{
    buf_done(&page->wanted);
    buf_done(&page->folded);
    json_decref(page->lines);
}

static void fold(struct buf *out, const char *text, size_t len)
{
    buf_set_len(out, 0);
    char *to = buf_reserve(out, len);
    for (size_t i = 0; i < len; i++) {
        to[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    }
    buf_set_len(out, len);
}

static bool take_line(const struct log_lines_line *line, void *arg)
{
    struct page *page = arg;
    page->next = line->number + !page->backwards;
    fold(&page->folded, line->text, line->len);
    if (memmem(page->folded.data, page->folded.len, page->wanted.data, page->wanted.len)) {
        page->bytes += line->len;
        json_array_append_new(page->lines, json_pack("[I I i i s%]", (json_int_t)line->number,
                                                     (json_int_t)line->time_ms, (int)line->host,
                                                     (int)line->stream, line->text, line->len));
    }
    return json_array_size(page->lines) < PAGE_LINES && page->bytes < PAGE_BYTES &&
           (line->number % LINES_PER_CLOCK != 0 || clock_now_ms() < page->deadline_ms);
}

bool web_log_read(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(log_lines_closep) struct log_lines *transcript = NULL;
    const char *search = "";
    int64_t host = -1;
    int64_t start = INT64_MAX;
    if (!web_jobs_load(call, &job, err) || !call_text(call, "Search", &search, err) ||
        !call_int(call, "Host", 0, (int64_t)job.spec->hosts.len - 1, &host, err) ||
        !call_int(call, "Start", 0, INT64_MAX, &start, err)) {
        return false;
    }
    bool complete = job_is_over(&job);
    if (!log_lines_open(&job, host < 0 ? LOG_LINES_ALL_HOSTS : (size_t)host, &transcript, err)) {
        return false;
    }
    int64_t total = log_lines_count(transcript);
    start = MIN(start, total);
    SCOPED(page_done)
    struct page page = {
        .backwards = json_get_bool(call->input, "Backwards"),
        .next = start,
        .deadline_ms = clock_now_ms() + SEARCH_MS,
        .lines = json_array(),
    };
    fold(&page.wanted, search, strlen(search));
    if (!log_lines_scan(transcript, start, page.backwards, take_line, &page, err)) {
        return false;
    }
    json_object_update_new(call->output,
                           json_pack("{sO sI sI sI sb}", "Lines", page.lines, "Start",
                                     (json_int_t)start, "Next", (json_int_t)page.next, "Total",
                                     (json_int_t)total, "Complete", complete));
    return true;
}
