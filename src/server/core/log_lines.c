#include "server/core/log_lines.h"

#include <pthread.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/str.h"
#include "base/utf8.h"
#include "db/logs.h"
#include "observe/text/lines.h"

/* Jobs with several hosts have slots apart, so that they do not crowd out the others. */
enum { CACHED_JOBS = 32, CACHED_HOSTS = 256, SLOTS = CACHED_JOBS + CACHED_HOSTS, JOB_STRIDE = 37 };

enum { STREAMS = LOGFILE_SPOTTER + 1, SCAN_LINES = 256 };

/* One for each line, in the index file. */
struct entry {
    int64_t time_ms;
    int64_t offset;
    int32_t len;
    uint16_t host;
    uint16_t stream;
};

/* An append-only file, with what has not been written to it yet. */
struct spool {
    int fd;
    int64_t size;
    struct buf pending;
};

/* A host always gets the same slot, and takes it over from any other. */
struct log_lines {
    pthread_mutex_t lock;
    int64_t job_id; /* 0 if the slot is free */
    size_t host;
    struct logs *logs;
    struct lines *streams; /* STREAMS for each host in it */
    size_t stream_count;
    size_t current; /* the one that is being cut into lines */
    struct spool texts;
    struct spool index;
    int64_t last_ms;
};

static struct log_lines slots[SLOTS] = {
    [0 ... SLOTS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER, .texts.fd = -1, .index.fd = -1}};

static bool spool_open(struct spool *spool, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    return home_path("", &home, err) && fs_open_nameless(home, &spool->fd, err);
}

static bool spool_flush(struct spool *spool, struct error *err)
{
    SCOPED(buf_done) struct buf pending = TAKE_AND_SET(spool->pending, (struct buf){0});
    spool->size += (int64_t)pending.len;
    return fd_write_all(spool->fd, pending.data, pending.len, err);
}

static void spool_done(struct spool *spool)
{
    fd_close(&spool->fd);
    buf_done(&spool->pending);
    spool->size = 0;
}

static void clear(struct log_lines *transcript)
{
    logs_free(TAKE(transcript->logs));
    for (size_t i = 0; i < transcript->stream_count; i++) {
        lines_done(&transcript->streams[i]);
    }
    free(TAKE(transcript->streams));
    transcript->stream_count = 0;
    spool_done(&transcript->texts);
    spool_done(&transcript->index);
    transcript->job_id = 0;
    transcript->last_ms = 0;
}

static void add_line(const char *text, size_t len, int64_t time_ms, void *arg)
{
    struct log_lines *transcript = arg;
    struct buf *texts = &transcript->texts.pending;
    size_t start = texts->len;
    utf8_repair(texts, text, len);
    transcript->last_ms = MAX(transcript->last_ms, time_ms);
    size_t host =
        transcript->host == LOG_LINES_ALL_HOSTS ? transcript->current / STREAMS : transcript->host;
    const struct entry entry = {transcript->last_ms, transcript->texts.size + (int64_t)start,
                                (int32_t)(texts->len - start), (uint16_t)host,
                                (uint16_t)(transcript->current % STREAMS)};
    buf_add(&transcript->index.pending, &entry, sizeof(entry));
}

static void add_record(const char *writer, const struct logfile_record *record, void *arg)
{
    struct log_lines *transcript = arg;
    int64_t ordinal = 1; /* for the keeper, and where there is only one host */
    str_to_int(str_after(writer, "algo-") ?: "", 1, (int64_t)(transcript->stream_count / STREAMS),
               &ordinal);
    transcript->current = (size_t)(ordinal - 1) * STREAMS + record->stream;
    lines_add(&transcript->streams[transcript->current], record->data, record->len,
              record->time_us / 1000, add_line, transcript);
}

static bool update(struct log_lines *transcript, const struct job *job, size_t host,
                   struct error *err)
{
    if (transcript->job_id != job->id || transcript->host != host) {
        clear(transcript);
        transcript->job_id = job->id;
        transcript->host = host;
        const struct strv *hosts = &job->spec->hosts;
        bool all = host == LOG_LINES_ALL_HOSTS;
        transcript->logs =
            logs_open(job->dir, hosts, all ? NULL : hosts->items[host], all || host == 0);
        transcript->stream_count = (all ? hosts->len : 1) * STREAMS;
        transcript->streams = xcalloc(transcript->stream_count, sizeof(struct lines));
        if (!spool_open(&transcript->texts, err) || !spool_open(&transcript->index, err)) {
            return false;
        }
    }
    /* Known before the log is read: only then is a line without an end sure to get none. */
    bool complete = job_is_over(job);
    for (bool more = true; more;) {
        if (!logs_read(transcript->logs, add_record, transcript, &more, err)) {
            return false;
        }
        for (size_t i = 0; complete && !more && i < transcript->stream_count; i++) {
            transcript->current = i;
            lines_flush(&transcript->streams[i], add_line, transcript);
        }
        if (!spool_flush(&transcript->texts, err) || !spool_flush(&transcript->index, err)) {
            return false;
        }
    }
    return true;
}

static size_t slot_of(const struct job *job, size_t host)
{
    size_t id = (size_t)job->id;
    return job->spec->hosts.len == 1 ? id % CACHED_JOBS
                                     : CACHED_JOBS + (id * JOB_STRIDE + host) % CACHED_HOSTS;
}

bool log_lines_open(const struct job *job, size_t host, struct log_lines **ret_transcript,
                    struct error *err)
{
    host = job->spec->hosts.len > 1 ? host : 0;
    SCOPED(log_lines_closep) struct log_lines *transcript = &slots[slot_of(job, host)];
    pthread_mutex_lock(&transcript->lock);
    if (!update(transcript, job, host, err)) {
        clear(transcript);
        return error_wrap(err, "index the log of %s", job->spec->name);
    }
    *ret_transcript = TAKE(transcript);
    return true;
}

void log_lines_close(struct log_lines *transcript)
{
    if (transcript) {
        pthread_mutex_unlock(&transcript->lock);
    }
}

int64_t log_lines_count(const struct log_lines *transcript)
{
    return transcript->index.size / (int64_t)sizeof(struct entry);
}

static bool read_entry(const struct log_lines *transcript, int64_t number, struct entry *ret_entry,
                       struct error *err)
{
    return fd_pread_all(transcript->index.fd, ret_entry, sizeof(*ret_entry),
                        number * (int64_t)sizeof(*ret_entry), err);
}

bool log_lines_find(struct log_lines *transcript, int64_t time_ms, int64_t *ret_number,
                    struct error *err)
{
    int64_t low = 0;
    for (int64_t high = log_lines_count(transcript); low < high;) {
        int64_t middle = low + (high - low) / 2;
        struct entry entry;
        if (!read_entry(transcript, middle, &entry, err)) {
            return false;
        }
        if (entry.time_ms < time_ms) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *ret_number = low;
    return true;
}

bool log_lines_read(struct log_lines *transcript, int64_t number, struct buf *text,
                    int64_t *ret_time_ms, struct error *err)
{
    struct entry entry;
    buf_set_len(text, 0);
    if (!read_entry(transcript, number, &entry, err) ||
        !fd_pread_all(transcript->texts.fd, buf_reserve(text, (size_t)entry.len), (size_t)entry.len,
                      entry.offset, err)) {
        return false;
    }
    buf_set_len(text, (size_t)entry.len);
    *ret_time_ms = entry.time_ms;
    return true;
}

/* Reads the entries of consecutive lines, and their texts, which are consecutive too. */
static bool read_block(const struct log_lines *transcript, int64_t first, size_t count,
                       struct entry *entries, struct buf *texts, struct error *err)
{
    if (!fd_pread_all(transcript->index.fd, entries, count * sizeof(*entries),
                      first * (int64_t)sizeof(*entries), err)) {
        return false;
    }
    size_t len = (size_t)(entries[count - 1].offset + entries[count - 1].len - entries->offset);
    return fd_pread_all(transcript->texts.fd, buf_reserve(texts, len), len, entries->offset, err);
}

bool log_lines_scan(struct log_lines *transcript, int64_t number, bool backwards,
                    log_lines_visitor *visit, void *arg, struct error *err)
{
    SCOPED(buf_done) struct buf texts = {0};
    struct entry entries[SCAN_LINES];
    int64_t total = log_lines_count(transcript);
    number = MIN(number, total);
    for (int64_t count; (count = MIN(backwards ? number : total - number, SCAN_LINES)) > 0;) {
        int64_t first = backwards ? number - count : number;
        if (!read_block(transcript, first, (size_t)count, entries, &texts, err)) {
            return false;
        }
        for (int64_t i = 0; i < count; i++) {
            int64_t at = backwards ? count - 1 - i : i;
            const struct entry *entry = &entries[at];
            const char *text = texts.data + (entry->offset - entries->offset);
            const struct log_lines_line line = {first + at,    entry->time_ms, entry->host,
                                                entry->stream, text,           (size_t)entry->len};
            if (!visit(&line, arg)) {
                return true;
            }
        }
        number = backwards ? first : first + count;
    }
    return true;
}
