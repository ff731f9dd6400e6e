#include "job/record/job.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/backends.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "job/record/own_store.h"
#include "job/record/own_variables.h"
#include "job/record/spawn_detached.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "store/store.h"
#include "sys/lock.h"

#define STACKS_TIMEOUT_MS (2 * MINUTE_MS)

/* A relay that has not caught up for so long was not running, as when this machine slept. */
#define RELAY_STALE_MS (30 * SECOND_MS)
#define RELAY_TIMEOUT_MS (2 * MINUTE_MS)

/* Among the status fields of a job that was ended in place of its keeper. */
#define FIELD_NO_KEEPER "NoKeeper"

/* A file in the job's folder. Whoever creates it starts the late notifier. */
#define LATE_NOTIFIER_CLAIM "heralded"

/* A lock in a tuning job's folder. While it is held, only its holder starts a controller. */
#define SUPPLIER_LOCK "supplier.lock"

enum { POLL_MS = 50, REVIVE_PAUSE_MS = 5000 };

/* A keeper exits just after it has recorded the end. */
enum { KEEPER_EXIT_MS = 10000 };

bool job_dir(const char *name, char **ret_dir, struct error *err)
{
    SCOPED(freep) char *relative = path_join("jobs", name);
    return home_path(relative, ret_dir, err);
}

static bool refuse_name(struct db *db, const char *name, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    const char *closest = db_names(db, &names, err) && names.len > 0
                              ? str_closest(name, (const char *const *)names.items)
                              : NULL;
    error_set(err, ERROR_NOT_FOUND, "there is no job called '%s'", name);
    return closest ? error_hint(err, "did you mean %s?", closest)
                   : error_hint(err, "'spotter ls' lists them");
}

bool job_find(struct job *job, struct db *db, const char *name, struct error *err)
{
    *job = (struct job){.db = db};
    if (!db_find(db, name, &job->id, &job->spec, err)) {
        return err->kind != ERROR_NOT_FOUND && error_wrap(err, "read job %s", name);
    }
    return job_dir(name, &job->dir, err) && job_refresh(job, err);
}

bool job_load(struct job *job, struct db *db, const char *name, struct error *err)
{
    SCOPED(freep) char *stored = request_name_mend(name);
    return job_find(job, db, stored, err) ||
           (!job->spec && err->kind == ERROR_NOT_FOUND && refuse_name(db, name, err));
}

bool job_load_kind(struct job *job, struct db *db, const struct job_kind *kind, const char *name,
                   struct error *err)
{
    return job_load(job, db, name, err) &&
           (job->spec->kind == kind ||
            error_set(err, ERROR_NOT_FOUND, "%s is a %s job, not a %s job", name,
                      job->spec->kind->name, kind->name));
}

bool job_check_runs_script(const struct job *job, struct error *err)
{
    const struct spec *spec = job->spec;
    return !spec->kind->is_controller ||
           error_set(err, ERROR_INVALID,
                     "%s is a %s job; name one of its trials, which 'spotter describe %s' lists",
                     spec->name, spec->kind->name, spec->name);
}

static bool holds_lock(const struct job *job, const char *name)
{
    SCOPED(freep) char *path = path_join(job->dir, name);
    return lock_is_held(path);
}

static char *explain_lost_keeper(const struct job *job)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_CRASH);
    SCOPED(buf_done) struct buf words = {0};
    struct error ignored;
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    fd_read_all(fd, 4 * KIB, &words, &ignored); /* of a longer one, the start */
    if (words.len == 0) {
        return xstrdup("the job's keeper process was killed, or the machine went down");
    }
    return xasprintf("the job's keeper process failed: %s", log_last_words(words.data));
}

/* One that fails by itself is not started again at every look. */
static bool keeper_has_just_failed(const struct job *job)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_CRASH);
    struct stat st;
    return stat(path, &st) == 0 && st.st_size > 0 &&
           llabs(clock_wall_ms() - st.st_mtime * SECOND_MS) < REVIVE_PAUSE_MS;
}

static bool has_relay(const struct job *job)
{
    return backend_of(job->spec)->cluster && !job->spec->kind->is_controller;
}

static bool start_keeper(const struct job *job, struct error *err)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_KEEPER_LOCK);
    SCOPED(fd_close) int lock = -1;
    SCOPED(fd_close) int control = -1;
    SCOPED(strv_done) struct strv env = {0};
    if (has_relay(job)) {
        SCOPED(freep) char *mark = path_join(job->dir, LAYOUT_CAUGHT_UP);
        unlink(mark);
        own_store_environment(job->spec, &env);
    }
    /* The FIFO first, so that whoever loses the race for the lock can still send commands. */
    if (!spawn_detached_open_control(job->dir, &control, err)) {
        return false;
    }
    if (!lock_take(path, &lock, err)) {
        return err->kind == ERROR_CONFLICT;
    }
    return (!job->spec->kind->is_controller ||
            own_variables_recall(job->spec, job->dir, &env, err)) &&
           spawn_detached_keeper(job->spec, job->dir, lock, control, env.items, err);
}

static bool revive_keeper(struct job *job, struct error *err)
{
    if (keeper_has_just_failed(job)) {
        SCOPED(freep) char *why = explain_lost_keeper(job);
        state_enter(&job->state, state_current(&job->state)->status, why, 0);
        return true;
    }
    return start_keeper(job, err);
}

/* Replaces a controller that lacks a secret, if this process has all of them. Otherwise the
 * reader's own copy of the state says which ones it would need. */
static bool supply_secrets(struct job *job, struct error *err)
{
    SCOPED(freep) char *complaint = own_variables_complaint(job->spec, job->dir);
    if (complaint) {
        json_object_set_new(job->state.fields, FIELD_STALL,
                            json_pack("{so}", "Summary", json_text(complaint)));
        state_enter(&job->state, state_current(&job->state)->status, complaint, 0);
        return true;
    }
    SCOPED(freep) char *path = path_join(job->dir, SUPPLIER_LOCK);
    SCOPED(fd_close) int lock = -1;
    if (!lock_take(path, &lock, err)) {
        return err->kind == ERROR_CONFLICT;
    }
    int64_t deadline_ms = clock_now_ms() + KEEPER_EXIT_MS;
    while (own_variables_are_lacking(job->dir) && clock_now_ms() < deadline_ms) {
        if (!job_send(job, COMMAND_ABANDON, err)) {
            return false;
        }
        clock_sleep_ms(POLL_MS);
        if (!revive_keeper(job, err)) {
            return false;
        }
    }
    return true;
}

static bool end_without_keeper(struct job *job, struct error *err)
{
    SCOPED(freep) char *reason = explain_lost_keeper(job);
    state_end(&job->state, JOB_FAILED, "Failed", reason, clock_wall_ms());
    json_object_set_new(job->state.fields, FIELD_NO_KEEPER, json_true());
    return db_write_state(job->db, job->id, &job->state, err);
}

/* Starts it once, if the job has somebody to notify and its agents are gone. */
static void start_late_notifier(const struct job *job)
{
    if (!json_get_bool(job->state.fields, FIELD_NO_KEEPER) ||
        !json_object_get(job->spec->settings, SETTING_NOTIFY) || job_has_agent(job)) {
        return;
    }
    SCOPED(freep) char *path = path_join(job->dir, LATE_NOTIFIER_CLAIM);
    SCOPED(fd_close) int claim = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct error left_to_the_next_look;
    if (claim >= 0 && !spawn_detached_late_notifier(job->dir, &left_to_the_next_look)) {
        unlink(path);
    }
}

/* A frozen keeper cannot say so itself, so each reader adds that to its own copy of the state. */
static void note_frozen_keeper(struct job *job)
{
    struct keeper_pulse pulse = keeper_pulse_read(job->dir);
    if (pulse.silent_ms >= PULSE_FROZEN_MS) {
        SCOPED(freep)
        char *summary =
            has_relay(job)
                ? xasprintf("Frozen: the job's relay (pid %d) does not run, so the status is old; "
                            "kill it, and the next command starts another",
                            pulse.pid)
                : keeper_pulse_complaint(pulse);
        json_object_set_new(job->state.fields, FIELD_FROZEN, json_pack("{ss}", "Summary", summary));
        state_enter(&job->state, state_current(&job->state)->status, summary, 0);
    }
}

static bool read_state(struct job *job, struct error *err)
{
    struct state state;
    if (!db_read_state(job->db, job->id, &state, err)) {
        return false;
    }
    state_done(&job->state);
    job->state = state;
    return true;
}

static bool is_catching_up(const struct job *job)
{
    SCOPED(freep) char *mark = path_join(job->dir, LAYOUT_CAUGHT_UP);
    struct stat st;
    return (stat(mark, &st) < 0 || clock_wall_ms() - st.st_mtime * SECOND_MS > RELAY_STALE_MS) &&
           holds_lock(job, LAYOUT_KEEPER_LOCK) &&
           keeper_pulse_read(job->dir).silent_ms < PULSE_FROZEN_MS;
}

/* The job has gone on without this machine, so the row and the log may be days old. */
static bool await_relay(struct job *job, struct error *err)
{
    if (!has_relay(job) || state_has_ended(&job->state) || keeper_pulse_is_ours(job->dir) ||
        !is_catching_up(job)) {
        return true;
    }
    int64_t deadline_ms = clock_now_ms() + RELAY_TIMEOUT_MS;
    while (is_catching_up(job) && clock_now_ms() < deadline_ms) {
        clock_sleep_ms(POLL_MS);
    }
    return read_state(job, err);
}

bool job_refresh(struct job *job, struct error *err)
{
    /* The lock is looked at first: a keeper that has let go of it has written all it ever will. */
    bool kept = holds_lock(job, LAYOUT_KEEPER_LOCK);
    if (!read_state(job, err)) {
        return false;
    }
    if (!kept && !state_has_ended(&job->state) && !holds_lock(job, SUPPLIER_LOCK)) {
        bool goes_on = (job->spec->kind->is_controller || backend_of(job->spec)->detached) &&
                       fs_is_dir(job->dir);
        if (!(goes_on ? revive_keeper(job, err) : end_without_keeper(job, err))) {
            return false;
        }
    }
    if (!await_relay(job, err)) {
        return false;
    }
    if (kept && !state_has_ended(&job->state)) {
        note_frozen_keeper(job);
    }
    if (job->spec->kind->is_controller && job->state.status == JOB_IN_PROGRESS &&
        !json_object_get(job->state.fields, FIELD_FROZEN) && own_variables_are_lacking(job->dir) &&
        !supply_secrets(job, err)) {
        return false;
    }
    start_late_notifier(job);
    return true;
}

void job_refresh_unended(struct db *db)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error left_to_readers;
    db_unended_before(db, INT64_MAX, &names, &left_to_readers);
    VEC_EACH(name, &names) {
        SCOPED(job_done) struct job job = {0};
        job_load(&job, db, *name, &left_to_readers);
    }
}

void job_done(struct job *job)
{
    spec_free(job->spec);
    state_done(&job->state);
    free(job->dir);
    *job = (struct job){0};
}

/* A relay may be away, so its commands are kept. */
static bool keep_command(const struct job *job, enum command command, struct error *err)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_COMMANDS);
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0 || write(fd, &(char){(char)command}, 1) != 1) {
        return error_errno(err, errno, "write %s", path);
    }
    return holds_lock(job, LAYOUT_KEEPER_LOCK) || start_keeper(job, err);
}

bool job_check_readable(const struct job *job, struct error *err)
{
    const json_t *unheard = json_object_get(job->state.fields, FIELD_UNHEARD);
    return !json_get_bool(unheard, "IsDenied") ||
           error_set(err, ERROR_DENIED, "the job's status is in its store: %s",
                     json_get_str(unheard, "Summary"));
}

bool job_send(const struct job *job, enum command command, struct error *err)
{
    if (has_relay(job) && !state_has_ended(&job->state) && !keep_command(job, command, err)) {
        return false;
    }
    pid_t keeper = keeper_pulse_read(job->dir).pid;
    if (keeper && (command == COMMAND_STOP || command == COMMAND_KILL)) {
        kill(keeper, SIGCONT); /* one that a signal has stopped would never read the command */
    }
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_CONTROL);
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return (fd >= 0 && write(fd, &(char){(char)command}, 1) == 1) || errno == ENXIO ||
           errno == EPIPE || error_errno(err, errno, "reach the keeper of %s", job->spec->name);
}

void job_wake_parent(const struct job *job)
{
    SCOPED(job_done) struct job parent = {0};
    struct error left_to_its_next_look;
    if (job->spec->parent &&
        job_find(&parent, job->db, job->spec->parent, &left_to_its_next_look) &&
        parent.id == job->spec->parent_row) {
        job_send(&parent, COMMAND_LOOK, &left_to_its_next_look);
    }
}

bool job_kill_frozen_keeper(const struct job *job)
{
    int64_t deadline_ms = clock_now_ms() + 3 * PULSE_EVERY_MS;
    struct keeper_pulse pulse;
    while ((pulse = keeper_pulse_read(job->dir)).silent_ms >= PULSE_FROZEN_MS) {
        if (clock_now_ms() >= deadline_ms) {
            return kill(pulse.pid, SIGKILL) == 0;
        }
        clock_sleep_ms(POLL_MS);
    }
    return false;
}

bool job_stacks(const struct job *job, json_t **ret_report, struct error *err)
{
    const json_t *earlier = json_object_get(job->state.fields, FIELD_STACKS);
    int64_t deadline_ms = clock_now_ms() + STACKS_TIMEOUT_MS;
    if (!job_check_runs_script(job, err) || !job_check_readable(job, err) ||
        !job_send(job, COMMAND_STACKS, err)) {
        return false;
    }
    for (; clock_now_ms() < deadline_ms; clock_sleep_ms(POLL_MS)) {
        SCOPED(state_done) struct state state = {0};
        if (!db_read_state(job->db, job->id, &state, err)) {
            return false;
        }
        const json_t *answer = json_object_get(state.fields, FIELD_STACKS);
        json_t *report = json_object_get(answer, "Report");
        bool answered = answer && !json_equal(answer, earlier);
        if (answered && report) {
            *ret_report = json_incref(report);
            return true;
        }
        if (answered || state.transitions.len == 1 || state_has_ended(&state) ||
            !holds_lock(job, LAYOUT_KEEPER_LOCK)) {
            return error_set(err, ERROR_INVALID, "the script of %s is not running (%s)",
                             job->spec->name, state_current(&state)->status);
        }
    }
    return error_set(err, ERROR_TRANSIENT, "the agent of %s did not answer within %s",
                     job->spec->name, units_time(STACKS_TIMEOUT_MS).text);
}

bool job_take_over(const struct job *job, int *ret_lock, struct error *err)
{
    SCOPED(freep) char *path = path_join(job->dir, LAYOUT_KEEPER_LOCK);
    /* If the folder is gone, there is nothing to lock. */
    if (!lock_await(path, KEEPER_EXIT_MS, ret_lock, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    /* Another command may have removed the job meanwhile, and a third reused its name. */
    SCOPED(state_done) struct state state = {0};
    return db_read_state(job->db, job->id, &state, err);
}

bool job_has_agent(const struct job *job)
{
    return holds_lock(job, LAYOUT_AGENT_LOCK);
}

bool job_is_over(const struct job *job)
{
    return state_has_ended(&job->state) && !job_has_agent(job);
}

static bool has_mark(const struct job *job, int attempt, size_t host, const char *name)
{
    SCOPED(freep)
    char *mark = layout_attempt_file(job->dir, attempt, job->spec->hosts.items[host], name);
    return fs_exists(mark);
}

int job_unstored_attempt(const struct job *job, size_t host)
{
    int last = job->state.attempt;
    if (has_mark(job, last, host, LAYOUT_UNSTORED)) {
        return last;
    }
    bool trails = has_mark(job, last - 1, host, LAYOUT_TRAILING) &&
                  has_mark(job, last - 1, host, LAYOUT_UNSTORED);
    return trails ? last - 1 : 0;
}

bool job_host_has_unstored(const struct job *job, size_t host)
{
    return job_unstored_attempt(job, host) > 0;
}

char *job_unstored_dir(const struct job *job)
{
    for (size_t i = 0; i < job->spec->hosts.len; i++) {
        int attempt = job_unstored_attempt(job, i);
        if (attempt > 0) {
            return layout_attempt_dir(job->dir, attempt, job->spec->hosts.items[i]);
        }
    }
    return NULL;
}

bool job_has_unstored(const struct job *job)
{
    SCOPED(freep) char *dir = job_unstored_dir(job);
    return dir != NULL;
}

static void note_model(const json_t *event, void *stored)
{
    SCOPED(outcome_done) struct outcome outcome = {0};
    outcome_from_json(event, &outcome);
    *(bool *)stored |= outcome.model_stored;
}

bool job_has_model(const struct job *job)
{
    SCOPED(freep)
    char *path =
        layout_attempt_file(job->dir, job->state.attempt, LAYOUT_FIRST_HOST, LAYOUT_EVENTS);

    struct error unknown;
    bool stored = job->state.model_stored;
    if (!stored && job->state.status == JOB_FAILED) {
        events_follow(path, &(int64_t){0}, note_model, &stored, &unknown);
    }
    return stored;
}
