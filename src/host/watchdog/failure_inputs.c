#include "host/watchdog/failure_inputs.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/str.h"
#include "base/utf8.h"
#include "observe/failure/diagnoser.h"
#include "observe/stall/stall_report.h"
#include "observe/system/oom_and_disk.h"
#include "sys/abandonable_task.h"

enum { SAMPLE_EVERY_MS = 250, EVIDENCE_TIMEOUT_MS = 3000, SCRATCH_VOLUMES = 2 };

struct sampling {
    struct oom_and_disk *evidence;
    bool last;
    json_t *findings;
};

struct failure_inputs {
    struct diagnoser *diagnoser;
    struct strv folders;
    int held[SCRATCH_VOLUMES];
    char *failure_path;
    int64_t stopped_wall_ms;
    struct sampling *sampling;
    struct abandonable_task *task;
    struct loop_source *timer;
    pid_t (*container_pid)(void *arg); /* NULL once the container has been found */
    void *arg;
};

static void sample(void *data)
{
    struct sampling *sampling = data;
    if (sampling->last) {
        sampling->findings = oom_and_disk_findings(sampling->evidence, clock_now_ms());
    } else {
        oom_and_disk_sample(sampling->evidence, clock_now_ms());
    }
}

static void free_sampling(void *data)
{
    struct sampling *sampling = data;
    oom_and_disk_free(sampling->evidence);
    json_decref(sampling->findings);
    free(sampling);
}

/* `container` is 0 for a job that shares our root. Holding the volumes open lets them be measured
 * after a container has gone. */
static void begin_evidence(struct failure_inputs *reason, pid_t container)
{
    const char *scratch[SCRATCH_VOLUMES] = {"/dev/shm",
                                            (container ? NULL : getenv("TMPDIR")) ?: "/tmp"};
    SCOPED(strv_done) struct strv pairs = {0};
    strv_extend(&pairs, reason->folders.items);
    for (size_t i = 0; i < SCRATCH_VOLUMES; i++) {
        if (container) {
            SCOPED(freep) char *path = xasprintf("/proc/%d/root%s", container, scratch[i]);
            reason->held[i] = open(path, O_PATH | O_CLOEXEC);
            strv_addf(&pairs, "/proc/self/fd/%d", reason->held[i]);
        } else {
            strv_add(&pairs, scratch[i]);
        }
        strv_add(&pairs, scratch[i]);
    }
    oom_and_disk_free(reason->sampling->evidence);
    reason->sampling->evidence = oom_and_disk_new((const char *const *)pairs.items, container, "");
}

static void on_timer(void *arg)
{
    struct failure_inputs *reason = arg;
    pid_t container = reason->container_pid ? reason->container_pid(reason->arg) : 0;
    if (container && !abandonable_task_is_running(reason->task)) {
        reason->container_pid = NULL;
        begin_evidence(reason, container);
    }
    abandonable_task_start(reason->task);
    loop_timer_set(reason->timer, SAMPLE_EVERY_MS);
}

struct failure_inputs *failure_inputs_new(struct loop *loop, const struct watchdog_options *options)
{
    static const struct abandonable_task_kind kind = {sample, NULL, free_sampling};
    struct failure_inputs *reason = xmalloc(sizeof(*reason));
    *reason = (struct failure_inputs){
        .diagnoser = diagnoser_new(&(struct diagnoser_options){
            .program = options->program,
            .code_dirs = options->code_dirs,
            .hyperparameters = options->hyperparameters,
            .host = options->host,
        }),
        .held = {-1, -1},
        .failure_path = xstrdup(options->failure_path),
        .sampling = xcalloc(1, sizeof(*reason->sampling)),
        .timer = loop_timer(loop, on_timer, reason),
        .container_pid = options->container_pid,
        .arg = options->arg,
    };
    strv_extend(&reason->folders, options->folders);
    begin_evidence(reason, 0);
    reason->task = abandonable_task_new(loop, &kind, reason->sampling, NULL);
    loop_timer_set(reason->timer, 0);
    return reason;
}

void failure_inputs_free(struct failure_inputs *reason)
{
    if (reason) {
        loop_source_free(reason->timer);
        abandonable_task_free(reason->task);
        free(reason->failure_path);
        fd_close(&reason->held[0]);
        fd_close(&reason->held[1]);
        strv_done(&reason->folders);
        diagnoser_free(reason->diagnoser);
        free(reason);
    }
}

void failure_inputs_output(struct failure_inputs *reason, int fd, const char *data, size_t len)
{
    diagnoser_set_time(reason->diagnoser, clock_wall_ms());
    diagnoser_feed(reason->diagnoser, fd, data, len);
}

int failure_inputs_finisher(const struct failure_inputs *reason)
{
    return diagnoser_finisher(reason->diagnoser);
}

json_t *failure_inputs_notice(struct failure_inputs *reason)
{
    diagnoser_set_time(reason->diagnoser, clock_wall_ms());
    return diagnoser_notice(reason->diagnoser);
}

void failure_inputs_stopping(struct failure_inputs *reason)
{
    reason->stopped_wall_ms = reason->stopped_wall_ms ?: clock_wall_ms();
}

static const json_t *last_findings(struct failure_inputs *reason)
{
    if (!abandonable_task_await(reason->task, EVIDENCE_TIMEOUT_MS)) {
        return NULL;
    }
    reason->sampling->last = true;
    abandonable_task_start(reason->task);
    return abandonable_task_await(reason->task, EVIDENCE_TIMEOUT_MS) ? reason->sampling->findings
                                                                     : NULL;
}

static char *read_failure_file(const char *path)
{
    char text[4 * DIAGNOSER_REASON_MAX + 1];
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    ssize_t len = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);
    text[MAX(len, 0)] = '\0';
    const char *trimmed = str_trim(text);
    return *trimmed ? xstrdup(trimmed) : NULL;
}

/* What the script has put there stays, a link included. */
static void write_failure_file(const char *path, const char *text)
{
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    SCOPED(freep) char *line = xasprintf("%s\n", text);
    struct error err;
    if (fd >= 0 && !fd_write_all(fd, line, strlen(line), &err)) {
        log_warning("write %s: %s", path, err.text);
    }
}

static json_t *stall_diagnosis(const json_t *stall, const json_t *earlier)
{
    static const char *const place_keys[] = {"File", "Line", "Function"};
    const json_t *odd = json_array_get(json_object_get(stall, "Groups"), 0);
    const json_t *process = stall_report_first(odd);
    json_t *diagnosis = json_object();
    json_set_str(diagnosis, "Kind", "stall");
    json_set_str(diagnosis, "Cause", json_get_str(stall, "Summary"));
    for (size_t i = 0; i < ARRAY_LEN(place_keys); i++) {
        json_object_set(diagnosis, place_keys[i], json_object_get(odd, place_keys[i]));
    }
    json_object_set(diagnosis, "Rank", json_object_get(process, "Rank"));
    json_object_set(diagnosis, "Evidence", json_object_get(earlier, "Evidence"));
    json_object_set(diagnosis, "Host", json_object_get(process, "Host"));
    if (json_object_get(earlier, "Clue")) {
        json_set_int(diagnosis, "TimeMs", json_get_ms(stall, "DetectedTime"));
        json_object_set_new(diagnosis, "Clue",
                            json_pack("{sO*}", "Suspicion", json_object_get(odd, "Suspicion")));
    }
    return diagnosis;
}

/* A rank that has died of an exception is why the others wait. Of any other error we know only
 * that it came first. Takes the reference to `earlier`. */
static json_t *explain_stall(json_t *earlier, const json_t *stall)
{
    const char *kind = json_get_str(earlier, "Kind");
    const char *error = json_get_str(earlier, "Reason");
    const char *summary = json_get_str(stall, "Summary");
    bool caused = str_eq(kind, "exception") && json_object_get(earlier, "Rank");
    bool notable = str_eq(kind, "exception") || str_eq(kind, "signal") || str_eq(kind, "memory") ||
                   str_eq(kind, "volume");
    const char *cause = diagnoser_bare(error);
    /* The summary may have named the exception, as that of a dead thread. */
    const char *exception = json_get_str(earlier, "Cause");
    bool named = !str_empty(exception) && strstr(summary, exception);
    SCOPED(freep)
    char *text = named     ? xstrdup(summary)
                 : caused  ? xasprintf("%s; then %s", error, summary)
                 : notable ? xasprintf("%s; before that: %s", summary, cause)
                           : xstrdup(summary);
    free(TAKE_AND_SET(text, own_secrets_mask(text)));
    text[utf8_prefix(text, DIAGNOSER_REASON_MAX)] = '\0';
    json_t *diagnosis = caused ? json_incref(earlier) : stall_diagnosis(stall, earlier);
    json_set_str(diagnosis, "Reason", text);
    json_t *clue = json_object_get(diagnosis, "Clue");
    json_object_del(clue, "Phrase");
    if (clue && notable) {
        json_set_str(clue, "Grade", "error");
        json_set_int(clue, "Suspicion", -1);
    }
    json_decref(earlier);
    return diagnosis;
}

json_t *failure_inputs_conclude(struct failure_inputs *reason, const struct watchdog_end *end,
                                const json_t *stall)
{
    loop_timer_set(reason->timer, NEVER_MS);
    if (!end->failed && !end->for_peer && !stall) {
        return NULL;
    }
    const char *path = reason->failure_path;
    SCOPED(freep) char *written = path && !stall ? read_failure_file(path) : NULL;
    int code = end->status.code;
    bool by_us = stall || (end->for_peer && (code == 128 + SIGTERM || code == 128 + SIGKILL));
    failure_inputs_stopping(reason);
    diagnoser_set_time(reason->diagnoser, clock_wall_ms());
    const struct diagnoser_end facts = {
        .status = by_us ? (struct proc_status){0} : end->status,
        .evidence = last_findings(reason),
        .failure_file = written,
        .failed_step = end->failed_step,
        .stopped_ms = end->for_peer && !stall ? reason->stopped_wall_ms : 0,
    };
    json_t *diagnosis = diagnoser_conclude(reason->diagnoser, &facts);
    diagnosis = stall ? explain_stall(diagnosis, stall) : diagnosis;
    if (path) {
        write_failure_file(path, json_get_str(diagnosis, "Reason"));
    }
    return diagnosis;
}
