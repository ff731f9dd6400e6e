/* All that reads a script's output. The byte 01 changes from stderr to stdout and back, and the
 * last byte says how the job ended: a line feed stands for exit code 1 and nothing else. */
#include <signal.h>
#include <unistd.h>

#include "fuzz.h"
#include "launch/tagger.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/root_cause_hosts.h"
#include "observe/metrics/metric_regex.h"
#include "observe/metrics/printed_losses.h"
#include "observe/stall/output_progress.h"
#include "observe/text/lines.h"

#define WALL_MS INT64_C(1750000000000)

enum {
    END_STATUS = 3, /* two bits */
    END_HOSTS = 1 << 2,
    END_EVIDENCE = 1 << 3,
    END_FAILURE_FILE = 1 << 4,
    END_STOPPED = 1 << 5,
};

static json_t *diagnose(const char *data, size_t len, unsigned how, const char *host, uint64_t seed)
{
    static const struct proc_status statuses[] = {
        {1, 0}, {2, 0}, {128 + SIGKILL, SIGKILL}, {128 + SIGSEGV, SIGSEGV}};
    SCOPED(diagnoser_freep)
    struct diagnoser *diagnoser = diagnoser_new(&(struct diagnoser_options){
        "train.py", (char *[]){"/opt/ml/code", NULL}, (char *[]){"lr", "batch_size", NULL}, host});
    diagnoser_set_time(diagnoser, WALL_MS);
    int fd = STDERR_FILENO;
    for (const char *at = data, *stop; at < data + len; at = stop + 1) {
        stop = memchr(at, '\1', (size_t)(data + len - at)) ?: data + len;
        FUZZ_EACH_PIECE(piece, at, (size_t)(stop - at), seed) {
            diagnoser_feed(diagnoser, fd, piece.data, piece.len);
        }
        fd = fd == STDERR_FILENO ? STDOUT_FILENO : STDERR_FILENO;
    }
    SCOPED_JSON json_t *evidence =
        json_pack("{s{si} s[{ss ss}] s{si}}", "Memory", "Kills", 1, "Volumes", "Path", "/tmp",
                  "Lacks", "bytes", "SharedMemory", "SizeBytes", 4096);
    struct diagnoser_end end = {
        .status = statuses[how & END_STATUS],
        .evidence = how & END_EVIDENCE ? evidence : NULL,
        .failure_file = how & END_FAILURE_FILE ? data + len / 2 : NULL,
        .stopped_ms = how & END_STOPPED ? WALL_MS : 0,
    };
    json_t *diagnosis = diagnoser_conclude(diagnoser, &end);
    json_object_set_new(diagnosis, "Notice", diagnoser_notice(diagnoser) ?: json_null());
    return diagnosis;
}

static void check_reason(const json_t *diagnosis, bool from_script)
{
    const char *reason = json_get_str(diagnosis, "Reason");
    CHECK(reason && fuzz_is_utf8(reason) && utf8_count(reason) <= DIAGNOSER_REASON_MAX);
    CHECK(from_script || !str_empty(str_after(reason, DIAGNOSER_PREFIX)));
    CHECK(json_get_str(diagnosis, "Kind") && json_get_str(diagnosis, "Cause"));
}

static void check_diagnosis(const char *data, size_t len)
{
    unsigned how = len > 0 ? (uint8_t)data[len - 1] ^ (unsigned)'\n' : 0;
    const char *host = how & END_HOSTS ? "algo-1" : NULL;
    SCOPED_JSON json_t *whole = diagnose(data, len, how, host, 0);
    SCOPED_JSON json_t *cut = diagnose(data, len, how, host, len + 1);
    SCOPED(freep) char *expected = json_compact(whole);
    SCOPED(freep) char *actual = json_compact(cut);
    CHECK_SAME(actual, expected);
    check_reason(whole, how & END_FAILURE_FILE);
    if (host) {
        json_t *other = diagnose(data, len / 2, how & END_STATUS, "algo-2", 0);
        SCOPED_JSON json_t *hosts = json_pack("[O o s]", whole, other, "algo-3");
        SCOPED_JSON json_t *picked = root_cause_hosts_pick(hosts, NULL);
        check_reason(picked, how & END_FAILURE_FILE);
    }
}

static void keep_line(const char *text, size_t len, int64_t time_ms, void *all)
{
    (void)time_ms;
    CHECK(len <= LINES_MAX_BYTES && !memchr(text, '\n', len) && !memchr(text, '\r', len));
    buf_add(all, text, len);
    buf_add_char(all, '\n');
}

static struct buf cut_into_lines(const char *data, size_t len, uint64_t seed)
{
    struct buf all = {0};
    SCOPED(lines_done) struct lines lines = {0};
    FUZZ_EACH_PIECE(piece, data, len, seed) {
        lines_add(&lines, piece.data, piece.len, 0, keep_line, &all);
    }
    lines_flush(&lines, keep_line, &all);
    return all;
}

static void check_metrics(const struct buf *lines)
{
    static struct metric_regex *patterns;
    if (!patterns) {
        SCOPED_JSON json_t *request = json_object();
        char *flags[] = {"a=loss[=:] ?(\\S+)", "b=^(?:x(y))?(-?[0-9.]+) ", "c=acc.{0,9}", NULL};
        struct error err;
        CHECK_OK(metric_regex_define(request, &(struct strv){flags, .len = 3}, &err));
        patterns = metric_regex_new(json_object_get(
            json_object_get(request, "AlgorithmSpecification"), "MetricDefinitions"));
    }
    SCOPED(printed_losses_done) struct printed_losses losses = {0};
    for (const char *at = lines->data, *stop; at && *at; at = stop + 1) {
        stop = rawmemchr(at, '\n');
        SCOPED(points_done) struct points points = {0};
        metric_regex_match(patterns, at, (size_t)(stop - at), WALL_MS, &points);
        CHECK(points.len <= 3);
        printed_losses_match(&losses, at, (size_t)(stop - at), WALL_MS, false, &points);
        CHECK(losses.names.len <= PRINTED_LOSSES_MAX);
    }
}

static void check_other_readers(const char *data, size_t len)
{
    SCOPED(buf_done) struct buf whole = cut_into_lines(data, len, 0);
    SCOPED(buf_done) struct buf cut = cut_into_lines(data, len, len + 1);
    CHECK(fuzz_same_bytes(&whole, &cut));
    check_metrics(&whole);

    struct output_progress progress = {0};
    struct tagger tagger = {0};
    struct tagger_writer writer = {.tag = ""};
    SCOPED(buf_done) struct buf tagged = {0};
    FUZZ_EACH_PIECE(piece, data, len, len + 1) {
        output_progress_add(&progress, STDOUT_FILENO, piece.data, piece.len, WALL_MS);
        tagger_add(&tagger, &writer, piece.data, piece.len, &tagged);
    }
    output_progress_take(&progress, WALL_MS);
    tagger_flush(&tagger, &writer, &tagged);
    buf_done(&writer.held);
    CHECK(tagged.len == len && memcmp(buf_str(&tagged), data, len) == 0);
}

void fuzz_one(char *data, size_t len)
{
    check_diagnosis(data, len);
    check_other_readers(data, len);
}
