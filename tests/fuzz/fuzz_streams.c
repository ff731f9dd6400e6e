/* What Spotter's processes write for each other. The input's start says which it is: a log file, a
 * metric file, a link's greeting and frames, or else an agent's events. Checksums and signatures
 * are put right unless they start with '!'. The linker gives the link a socket pair for TCP. */
#include <endian.h>
#include <math.h>
#include <openssl/hmac.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs.h"
#include "formats/crc.h"
#include "formats/logfile.h"
#include "formats/metric_csv.h"
#include "fuzz.h"
#include "net/link.h"
#include "spec/events.h"

#define METRICS_HEADER "spotter-metrics 001\n"
#define SECRET "secret"

enum { MAGIC_BYTES = 16, NONCE_BYTES = 16, GREETING_BYTES = 32, LENGTH_BYTES = 4, MAC_BYTES = 32 };

static bool read_log(struct logfile_reader *(*new_reader)(const char *path), struct buf *out)
{
    SCOPED(logfile_reader_freep) struct logfile_reader *reader = new_reader(fuzz_file_path());
    struct logfile_record record;
    struct error err;
    for (bool more = true; more;) {
        if (!logfile_reader_fill(reader, &err)) {
            return false;
        }
        for (more = false; logfile_reader_peek(reader, &record); more = true) {
            buf_printf(out, "%d:", record.stream);
            buf_add(out, record.data, record.len);
            logfile_reader_skip(reader);
        }
    }
    return true;
}

/* A writer goes on after all that could be read, whatever came after that. */
static void check_log(const char *data, size_t len)
{
    fuzz_file(data, len);
    SCOPED(buf_done) struct buf before = {0};
    SCOPED(buf_done) struct buf after = {0};
    SCOPED(logfile_writer_freep) struct logfile_writer *writer = NULL;
    struct error err;
    bool readable = read_log(logfile_reader_new, &before);
    CHECK(logfile_writer_open(fuzz_file_path(), &writer, &err) == readable);
    if (readable) {
        logfile_append(writer, LOGFILE_STDERR, "more", 4);
        buf_printf(&before, "%d:more", LOGFILE_STDERR);
        CHECK(read_log(logfile_reader_new_lean, &after) && fuzz_same_bytes(&before, &after));
    }
}

/* The search for a record needs a long log, so the input is repeated as a script's output. Whatever
 * that looks like, the search ends at the start of a true record. */
static void check_search(const char *data, size_t len)
{
    enum { LOG_BYTES = 1 << 20, RECORD_BYTES = 50000 };
    SCOPED(buf_done) struct buf output = {0};
    while (output.len < RECORD_BYTES) {
        buf_add(&output, data, len);
    }
    fuzz_file("", 0);
    SCOPED(logfile_writer_freep) struct logfile_writer *writer = NULL;
    SCOPED(logfile_reader_freep)
    struct logfile_reader *reader = logfile_reader_new(fuzz_file_path());
    struct error err;
    CHECK(logfile_writer_open(fuzz_file_path(), &writer, &err));
    for (size_t written = 0; written < LOG_BYTES; written += RECORD_BYTES) {
        logfile_append(writer, LOGFILE_STDOUT, output.data, RECORD_BYTES);
    }
    struct logfile_record record;
    CHECK(logfile_reader_seek_back(reader, 2 * (int64_t)RECORD_BYTES, &err) &&
          logfile_reader_fill(reader, &err) && logfile_reader_peek(reader, &record));
    CHECK(record.len == RECORD_BYTES && memcmp(record.data, output.data, RECORD_BYTES) == 0);
}

static void add_row(size_t series, const struct metric_point *point, void *csv)
{
    double again = strtod(metric_csv_number(point->value).text, NULL);
    CHECK(again == point->value || (isnan(again) && isnan(point->value)));
    CHECK(series < METRIC_MAX_SERIES && fuzz_is_utf8(point->name));
    metric_csv_add(csv, "algo-1", point);
}

static bool read_metrics(struct buf *csv)
{
    SCOPED(metricfile_reader_freep)
    struct metricfile_reader *reader = metricfile_reader_new(fuzz_file_path());
    struct error err;
    for (bool more = true; more;) {
        if (!metricfile_read(reader, add_row, csv, &more, &err)) {
            return false;
        }
    }
    return true;
}

static void seal_blocks(char *data, size_t len)
{
    for (size_t at = strlen(METRICS_HEADER); at + 8 <= len;) {
        uint32_t size;
        memcpy(&size, data + at, sizeof(size));
        size = le32toh(size);
        if (size > len - at - 8 || data[at + 4] == '!') {
            return;
        }
        memcpy(data + at + 4, &(uint32_t){htole32(crc32c_add(0, data + at + 8, size))}, 4);
        at += 8 + (size_t)size;
    }
}

static void check_metrics(char *data, size_t len)
{
    static const struct metric_point more[] = {
        {METRIC_REGEX, "new", 1, INT64_MAX, INT64_MIN, 0.1, 3},
        {METRIC_REGEX, "loss", 2, 0, METRIC_NO_STEP, -1e300, METRIC_NO_RANK},
    };
    seal_blocks(data, len);
    fuzz_file(data, len);
    SCOPED(buf_done) struct buf before = {0};
    SCOPED(buf_done) struct buf after = {0};
    SCOPED(metricfile_writer_freep) struct metricfile_writer *writer = NULL;
    struct error err;
    bool readable = read_metrics(&before);
    CHECK(metricfile_writer_open(fuzz_file_path(), &writer, &err) == readable);
    if (readable) {
        for (size_t i = 0; i < ARRAY_LEN(more); i++) {
            metricfile_append(writer, &more[i]);
            add_row(0, &more[i], &before);
        }
        CHECK_OK(metricfile_flush(writer, &err));
        CHECK(read_metrics(&after));
        CHECK_SAME(buf_str(&after), buf_str(&before));
    }
}

__typeof__(socket) socket_from_pair __asm__("__wrap_socket");
int connect_to_nothing(void) __asm__("__wrap_connect");

static int far_end = -1;

int socket_from_pair(int domain, int type, int protocol)
{
    (void)domain;
    int pair[2];
    CHECK(socketpair(AF_UNIX, type, protocol, pair) == 0);
    far_end = pair[1];
    return pair[0];
}

int connect_to_nothing(void)
{
    return 0;
}

static void sign(const void *key, int key_len, const struct buf *text, void *mac)
{
    CHECK(HMAC(EVP_sha256(), key, key_len, (const void *)text->data, text->len, mac, NULL));
}

/* Signs frames as a listener would, and returns how many. */
static size_t seal_frames(char *data, size_t len, const char *callers_nonce)
{
    char key[MAC_BYTES];
    SCOPED(buf_done) struct buf text = {0};
    buf_add(&text, callers_nonce, NONCE_BYTES);
    buf_add(&text, data + MAGIC_BYTES, NONCE_BYTES);
    sign(SECRET, strlen(SECRET), &text, key);
    size_t count = 0;
    for (size_t at = GREETING_BYTES; at + LENGTH_BYTES + MAC_BYTES <= len; count++) {
        uint32_t size;
        memcpy(&size, data + at, sizeof(size));
        size = be32toh(size);
        at += LENGTH_BYTES;
        if (size > len - at - MAC_BYTES || data[at + size] == '!') {
            break;
        }
        buf_set_len(&text, 0);
        buf_add_char(&text, 'l');
        buf_add(&text, &(uint64_t){htobe64(count)}, sizeof(uint64_t));
        buf_add(&text, data + at, size);
        sign(key, sizeof(key), &text, data + at + size);
        at += (size_t)size + MAC_BYTES;
    }
    return count;
}

struct call {
    struct loop *loop;
    size_t frames_left; /* of those that are signed */
};

static void on_open(struct link *link, void *arg)
{
    (void)link;
    struct call *call = arg;
    CHECK(call->frames_left > 0);
    call->frames_left--;
}

static void on_message(struct link *link, const json_t *message, void *call)
{
    CHECK(json_is_object(message) || json_is_array(message));
    on_open(link, call);
}

static void on_close(struct link *link, const struct error *why, void *call)
{
    CHECK(why->text[0]);
    link_free(link);
    loop_quit(((struct call *)call)->loop);
}

static void check_link(char *data, size_t len)
{
    static const struct link_handlers handlers = {on_open, on_message, on_close};
    static struct call call;
    struct error err;
    if (!call.loop) {
        CHECK_OK(loop_new(&call.loop, &err));
    }
    link_dial(call.loop, "127.0.0.1", 1, &(struct link_options){SECRET, "", &handlers, &call});
    char greeting[GREETING_BYTES];
    CHECK(read(far_end, greeting, sizeof(greeting)) == sizeof(greeting));
    call.frames_left = len < GREETING_BYTES ? 0 : seal_frames(data, len, greeting + MAGIC_BYTES);
    CHECK(write(far_end, data, len) > 0 && shutdown(far_end, SHUT_WR) == 0);
    loop_run(call.loop);
    fd_close(&far_end);
}

static void check_outcome(const json_t *event, void *count)
{
    SCOPED(outcome_done) struct outcome outcome = {0};
    outcome_from_json(event, &outcome);
    json_decref(mem_checked(outcome_to_json(&outcome)));
    ++*(size_t *)count;
}

static void check_events(const char *data, size_t len)
{
    struct events events = {.fd = fuzz_file(data, len)};
    struct error err;
    size_t before = 0;
    size_t after = 0;
    CHECK_OK(events_read(&events, check_outcome, &before, &err));
    CHECK_OK(events_append(&events, EVENT_PHASE, json_object(), &err));
    CHECK_OK(events_follow(fuzz_file_path(), &(int64_t){0}, check_outcome, &after, &err));
    CHECK(after == before + 1);
}

void fuzz_one(char *data, size_t len)
{
    if (str_starts(data, "spotter-lo")) {
        check_log(data, len);
        check_search(data, len);
    } else if (str_starts(data, "spotter-m")) {
        check_metrics(data, len);
    } else if (str_starts(data, "spotter-li")) {
        check_link(data, len);
    } else {
        check_events(data, len);
    }
}
