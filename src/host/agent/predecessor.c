#include "host/agent/predecessor.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/kept_folder.h"
#include "host/output/store_results.h"
#include "spec/keeper_pulse.h"
#include "spec/layout.h"
#include "sys/lock.h"
#include "sys/thread.h"

enum { POLL_MS = 20, FILES_POLL_MS = 2 };

struct predecessor {
    struct attempt *attempt;
    bool is_salvage;
    bool trails; /* it was still at work when this attempt was started */
    pthread_t thread;
    _Atomic enum predecessor_stage stage;
    struct progress progress[RESULT_PARTS]; /* its agent's is the first */

    sem_t restored; /* posted once the restore is over, or will never be */
    atomic_bool has_restored;
    atomic_bool is_ahead;

    /* The thread's own, until the stage says that it has done with them. */
    int64_t events_offset;
    bool has_ended; /* its agent has told its outcome */
    bool is_salvaged;
    struct outcome outcome;
    struct error failure;
    atomic_bool has_failed;
};

static char *file_of(const struct predecessor *predecessor, const char *host, const char *name)
{
    const struct attempt *attempt = predecessor->attempt;
    return layout_attempt_file(attempt->job_dir, attempt->number - 1, host, name);
}

static bool has_mark(const struct predecessor *predecessor, const char *name)
{
    SCOPED(freep) char *path = file_of(predecessor, predecessor->attempt->host, name);
    return fs_exists(path);
}

static void on_event(const json_t *event, void *arg)
{
    struct predecessor *predecessor = arg;
    const char *type = json_get_str(event, "Type");
    const json_t *value = json_object_get(event, "Value");
    if (str_eq(type, EVENT_RELEASED) || str_eq(type, EVENT_ENDED)) {
        predecessor->has_ended = str_eq(type, EVENT_ENDED);
        outcome_done(&predecessor->outcome);
        outcome_from_json(event, &predecessor->outcome);
    } else if (str_eq(json_get_str(event, "Name"), FIELD_TRANSFER)) {
        predecessor->progress->total_bytes = json_get_int(value, "TotalBytes", 0);
        predecessor->progress->done_bytes = json_get_int(value, "DoneBytes", 0);
    }
}

static void read_events(struct predecessor *predecessor)
{
    SCOPED(freep) char *path = file_of(predecessor, predecessor->attempt->host, LAYOUT_EVENTS);
    struct error ignored;
    events_follow(path, &predecessor->events_offset, on_event, predecessor, &ignored);
}

/* The mark holds the agent's pid, which stays its own for as long as the mark is locked. */
static void kill_agent(const char *mark, const char *host)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    int64_t pid;
    if (fs_read(mark, KIB, &text, &ignored) && str_to_int(buf_str(&text), 2, INT32_MAX, &pid) &&
        lock_is_held(mark)) {
        log_warning("the last attempt's agent of %s is frozen; ending it by force", host);
        kill((pid_t)pid, SIGKILL);
    }
}

/* Waits until the host's agent has gone, or has left the mark `enough`, which may be NULL. Silence
 * is counted in rounds, so that time in which this process was frozen too does not count. */
static bool await_agent(struct predecessor *predecessor, const char *host, const char *enough)
{
    SCOPED(freep) char *mark = file_of(predecessor, host, LAYOUT_TRAILING);
    SCOPED(freep) char *events = file_of(predecessor, host, LAYOUT_EVENTS);
    int64_t silent_ms = 0;
    for (time_t beat = 0; lock_is_held(mark) && !(enough && has_mark(predecessor, enough));) {
        struct stat st = {0};
        stat(events, &st);
        silent_ms = TAKE_AND_SET(beat, st.st_mtime) == st.st_mtime ? silent_ms + POLL_MS : 0;
        if (silent_ms == PULSE_FROZEN_MS) {
            kill_agent(mark, host);
        } else if (silent_ms > PULSE_FROZEN_MS + predecessor->attempt->spec->upload_timeout_ms) {
            predecessor->has_ended = true;
            str_assign(&predecessor->outcome.store_failure,
                       "the last attempt's agent is frozen, and cannot be ended");
            return false;
        }
        read_events(predecessor);
        clock_sleep_ms(POLL_MS);
    }
    read_events(predecessor);
    return true;
}

/* Does what an agent in salvage mode would, unless the agent has tried and given up. */
static void salvage(struct predecessor *predecessor)
{
    const struct attempt *own = predecessor->attempt;
    if (!has_mark(predecessor, LAYOUT_UNSTORED) ||
        (predecessor->has_ended && !predecessor->is_salvage) ||
        TAKE_AND_SET(predecessor->is_salvaged, true)) {
        return;
    }
    log_info("storing what attempt %d left", own->number - 1);
    SCOPED(attempt_done) struct attempt attempt = {0};
    struct outcome *outcome = &predecessor->outcome;
    struct error err;
    free(TAKE(outcome->store_failure));
    if (!attempt_init(&attempt, own->job_dir, own->host, own->number - 1, &err) ||
        !attempt_open_mirrors(&attempt, &err)) {
        outcome->store_failure = xstrdup(err.text);
        return;
    }
    for (size_t i = 0; i < RESULT_PARTS; i++) {
        progress_set_idle_timeout(&predecessor->progress[i], own->spec->upload_timeout_ms);
    }
    store_results(&attempt, &(struct mirror_ending){.how = SAVE_ENDING_CRASHED}, NULL,
                  predecessor->progress, outcome);
    if (attempt.spec->hosts.len > 1 && attempt.host_index == 0) {
        store_results_merge(&attempt, &(struct strv){0}, predecessor->progress, outcome);
    }
}

static void await_flush(struct predecessor *predecessor)
{
    if (await_agent(predecessor, predecessor->attempt->host, LAYOUT_FLUSHED) &&
        !has_mark(predecessor, LAYOUT_FLUSHED)) {
        salvage(predecessor);
    }
    if (!has_mark(predecessor, LAYOUT_FLUSHED) && has_mark(predecessor, LAYOUT_UNSTORED)) {
        error_set(&predecessor->failure, ERROR_SYSTEM, "%s",
                  predecessor->outcome.store_failure ?: "the last attempt's files are not stored");
        predecessor->has_failed = true;
    }
}

static void catch_up(struct predecessor *predecessor)
{
    const struct attempt *attempt = predecessor->attempt;
    struct progress progress;
    progress_init(&progress, attempt->spec->upload_timeout_ms);
    if (predecessor->is_ahead && !predecessor->has_failed) {
        predecessor->has_failed =
            !mirror_catch_up(attempt->checkpoints.mirror, &progress, &predecessor->failure);
    }
}

/* Its archives are not worth this attempt, whose own will take their place. They stay where they
 * are, and must never be stored after those. */
static void await_end(struct predecessor *predecessor)
{
    bool has_gone = true;
    VEC_EACH(host, &predecessor->attempt->spec->hosts) {
        has_gone &= await_agent(predecessor, *host, NULL);
    }
    if (has_gone) {
        salvage(predecessor);
    }
    if (has_mark(predecessor, LAYOUT_UNSTORED) && has_mark(predecessor, LAYOUT_FLUSHED)) {
        SCOPED(freep)
        char *mark = file_of(predecessor, predecessor->attempt->host, LAYOUT_TRAILING);
        log_warning("attempt %d: %s", predecessor->attempt->number - 1,
                    predecessor->outcome.store_failure ?: "its results are not all stored");
        unlink(mark);
    }
}

static void *follow(void *arg)
{
    struct predecessor *predecessor = arg;
    if (predecessor->trails) {
        await_flush(predecessor);
    }
    predecessor->stage = PREDECESSOR_FLUSHED;
    TEMP_FAILURE_RETRY(sem_wait(&predecessor->restored));
    catch_up(predecessor);
    /* That folder must be gone before this attempt keeps its own files there. */
    if (predecessor->has_restored) {
        kept_folder_clear(predecessor->attempt);
    }
    predecessor->stage = PREDECESSOR_SUCCEEDED;
    if (predecessor->trails) {
        await_end(predecessor);
    }
    predecessor->stage = PREDECESSOR_OVER;
    return NULL;
}

struct predecessor *predecessor_start(struct attempt *attempt, bool is_salvage)
{
    struct predecessor *predecessor = xcalloc(1, sizeof(*predecessor));
    predecessor->attempt = attempt;
    predecessor->is_salvage = is_salvage;
    /* Where this host's agent has gone, another's may still be merging its part. */
    VEC_EACH(host, &attempt->spec->hosts) {
        SCOPED(freep) char *mark = file_of(predecessor, *host, LAYOUT_TRAILING);
        predecessor->trails = predecessor->trails || (!attempt->node && fs_exists(mark));
    }
    for (size_t i = 0; i < RESULT_PARTS; i++) {
        progress_init(&predecessor->progress[i], NEVER_MS);
    }
    sem_init(&predecessor->restored, 0, 0);
    predecessor->thread = thread_start(follow, predecessor);
    return predecessor;
}

void predecessor_free(struct predecessor *predecessor)
{
    if (predecessor) {
        pthread_join(predecessor->thread, NULL);
        sem_destroy(&predecessor->restored);
        outcome_done(&predecessor->outcome);
        free(predecessor);
    }
}

bool predecessor_has_files(const struct predecessor *predecessor)
{
    SCOPED(freep) char *kept = kept_folder_find(predecessor->attempt);
    return kept || predecessor->trails;
}

static void show_bytes(const struct predecessor *predecessor, struct progress *progress)
{
    int64_t total = 0;
    int64_t done = 0;
    for (size_t i = 0; i < RESULT_PARTS; i++) {
        total += predecessor->progress[i].total_bytes;
        done += predecessor->progress[i].done_bytes;
    }
    progress->total_bytes = total;
    progress->done_bytes = done;
    progress_touch(progress);
}

/* Waits for the flush, or else for the kept files in `kept`, which may be NULL. */
static bool await_files(const struct predecessor *predecessor, const char *kept,
                        struct progress *progress, struct error *err)
{
    while (predecessor->stage < PREDECESSOR_FLUSHED && !(kept && mirror_has_kept(kept))) {
        show_bytes(predecessor, progress);
        if (!progress_sleep(progress, FILES_POLL_MS, err)) {
            return false;
        }
    }
    progress->total_bytes = progress->done_bytes = 0;
    if (predecessor->has_failed) {
        *err = predecessor->failure;
    }
    return !predecessor->has_failed;
}

static bool resume(struct predecessor *predecessor, struct progress *progress, struct error *err)
{
    struct mirror *mirror = predecessor->attempt->checkpoints.mirror;
    SCOPED(freep) char *own = kept_folder_own(predecessor->attempt);
    if (!await_files(predecessor, own, progress, err)) {
        return false;
    }
    if (predecessor->stage < PREDECESSOR_FLUSHED && !has_mark(predecessor, LAYOUT_FLUSHED)) {
        bool is_ahead;
        mirror_use_kept(mirror, own);
        if (!mirror_resume_ahead(mirror, progress, &is_ahead, err)) {
            return false;
        }
        predecessor->is_ahead = is_ahead;
    }
    if (predecessor->is_ahead || !await_files(predecessor, NULL, progress, err)) {
        return predecessor->is_ahead;
    }
    SCOPED(freep) char *kept = kept_folder_find(predecessor->attempt);
    if (kept) {
        mirror_use_kept(mirror, kept);
    }
    return mirror_resume(mirror, progress, err);
}

bool predecessor_resume(struct predecessor *predecessor, struct progress *progress,
                        struct error *err)
{
    predecessor->has_restored = resume(predecessor, progress, err);
    sem_post(&predecessor->restored);
    return predecessor->has_restored;
}

enum predecessor_stage predecessor_stage(const struct predecessor *predecessor)
{
    return predecessor->stage;
}

void predecessor_await(struct predecessor *predecessor, enum predecessor_stage stage,
                       struct progress *progress)
{
    sem_post(&predecessor->restored);
    while (predecessor->stage < stage) {
        show_bytes(predecessor, progress);
        clock_sleep_ms(FILES_POLL_MS);
    }
    progress->total_bytes = progress->done_bytes = 0;
    progress_touch(progress);
}

bool predecessor_has_failed(const struct predecessor *predecessor)
{
    return predecessor->has_failed;
}

void predecessor_conclude(const struct predecessor *predecessor, struct outcome *outcome)
{
    const struct outcome *earlier = &predecessor->outcome;
    if (predecessor->attempt->host_index == 0) {
        outcome->model_stored |= earlier->model_stored;
    }
    if (!predecessor->has_failed) {
        return;
    }
    if (outcome->store_failure) {
        log_error("%s", outcome->store_failure);
    }
    str_assign(&outcome->store_failure, predecessor->failure.text);
    if (outcome->kind == OUTCOME_FATAL) {
        str_assign(&outcome->reason, earlier->reason);
        outcome->exit_code = earlier->exit_code;
    }
}
