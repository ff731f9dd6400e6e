#include "sweep.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "inline_worker.h"
#include "unit.h"

enum { KEEP = 2, POLL_MS = 500, GAP_MS = 3000, SMALL_BYTES = 48, MIN_REQUESTS_PER_STEP = 5 };

static const struct save_policy policy = {.keep = KEEP, .gap_ms = GAP_MS};

struct sweep {
    const struct sweep_script *script;
    enum fault_kind kind;
    enum sweep_sequel sequel;
    size_t victim;
    int at;
    char *saves[SWEEP_MAX_STEPS + 2]; /* by step: the description of all hosts' files */
};

struct trial {
    const struct sweep *sweep;
    char *home;
    struct bucket bucket;
    struct party hosts[SWEEP_MAX_HOSTS]; /* of the first attempt */
    int64_t began_ms[SWEEP_MAX_STEPS + 1];
    int step;        /* the last that the first attempt has begun */
    int stored_step; /* the last that a mirror has reported as stored */
    bool has_struck;
};

/* A failed assertion leaves its sweep here, for the report. */
static const struct sweep *running;

void sweep_write_sized(const char *dir, const char *name, int step, int64_t size)
{
    SCOPED(freep) char *text = xasprintf("\x01%s of step %d", name, step);
    SCOPED(freep) char *path = path_join(dir, name);
    scratch_write(dir, name, text);
    assert_int_equal(truncate(path, size), 0);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{step, 0}, {step, 7}}, 0), 0);
}

void sweep_write(const char *dir, const char *name, int step)
{
    sweep_write_sized(dir, name, step, SMALL_BYTES);
}

void sweep_copy(const char *dir, const char *from, const char *to)
{
    SCOPED(freep) char *source = path_join(dir, from);
    SCOPED(freep) char *target = path_join(dir, to);
    SCOPED(buf_done) struct buf bytes = {0};
    struct stat st;
    struct error err;
    assert_int_equal(stat(source, &st), 0);
    assert_ok(fs_read(source, (size_t)st.st_size, &bytes, &err));
    assert_ok(fs_write(target, bytes.data, bytes.len, 0644, &err));
    assert_int_equal(utimensat(AT_FDCWD, target, (struct timespec[]){st.st_mtim, st.st_mtim}, 0),
                     0);
}

void sweep_remove(const char *dir, const char *name)
{
    SCOPED(freep) char *path = path_join(dir, name);
    struct error err;
    assert_ok(tree_remove(path, &err));
}

void sweep_prune(const char *dir, int step)
{
    for (int earlier = 1; earlier < step; earlier++) {
        SCOPED(freep) char *name = xasprintf("step-%d", earlier);
        sweep_remove(dir, name);
    }
}

/* Takes over a description, and returns the step of the save that it is of, or 0 for none. */
static int identify(const struct sweep *sweep, char *description)
{
    SCOPED(freep) char *owned = description;
    int step = sweep->script->steps + 1;
    while (step >= 0 && !str_eq(owned, sweep->saves[step])) {
        step--;
    }
    if (step < 0) {
        fail_msg("the script made no such save:\n%s", owned);
    }
    return step;
}

static int restored_step(struct trial *trial)
{
    return identify(trial->sweep, audit_restore(&trial->bucket, 0));
}

static void assert_nothing_lost(struct trial *trial)
{
    int step = restored_step(trial);
    assert_in_range(step, trial->stored_step, trial->step);
    trial->stored_step = step;
}

static void assert_converged(struct trial *trial)
{
    SCOPED(head_done) struct head head = audit_head(&trial->bucket);
    int step = 0;
    VEC_EACH(save, &head.saves) {
        if (save->state == SAVE_STATE_WHOLE) {
            int earlier = step;
            step = identify(trial->sweep, audit_restore(&trial->bucket, save->number));
            assert_true(step >= MAX(earlier, 1));
        }
    }
    assert_int_equal(step, trial->stored_step);
    assert_in_range(head.saves.len, 0, KEEP + 1);
    audit_assert_tidy(&trial->bucket);
}

static void open_host(struct trial *trial, struct party *party, const char *machine, size_t host,
                      struct mirror_job job)
{
    SCOPED(freep) char *dir = xasprintf("%s/%s-%zu", trial->home, machine, host);
    party_init(party, &trial->bucket, dir, job, policy);
}

static void open_attempt(struct trial *trial, struct party *hosts, const char *machine, int attempt)
{
    size_t count = trial->sweep->script->hosts;
    for (size_t i = 0; i < count; i++) {
        open_host(trial, &hosts[i], machine, i,
                  (struct mirror_job){"job", attempt, i, count, false});
    }
}

static void end_attempt(const struct trial *trial, struct party *hosts)
{
    for (size_t i = 0; i < trial->sweep->script->hosts; i++) {
        party_done(&hosts[i]);
    }
}

static void write_half(const struct sweep_script *script, const struct party *hosts, int step,
                       enum sweep_half half)
{
    size_t count = script->hosts;
    assert_true(count <= SWEEP_MAX_HOSTS);
    for (size_t i = 0; i < count; i++) {
        script->write(hosts[i].dir, i, step, half);
    }
}

/* Newer work in a folder stays, and the stored save that it had pruned comes back beside it. */
static int start_step(const struct trial *trial, const char *dir)
{
    SCOPED(freep) char *newest = xasprintf("%s/step-%d", dir, trial->step);
    if (trial->sweep->sequel == SWEEP_RETRY_IN_PLACE && trial->sweep->script->hosts == 1 &&
        access(newest, F_OK) == 0) {
        sweep_prune(dir, trial->step);
    }
    return identify(trial->sweep, audit_describe(dir));
}

/* Every host must start from the same whole save. */
static void retry(struct trial *trial, const char *machine)
{
    const struct sweep_script *script = trial->sweep->script;
    struct party hosts[SWEEP_MAX_HOSTS];
    struct error err;
    open_attempt(trial, hosts, machine, 2);
    for (size_t i = 0; i < script->hosts; i++) {
        assert_ok(party_resume(&hosts[i], &err));
        int step = start_step(trial, hosts[i].dir);
        assert_in_range(step, trial->stored_step, i == 0 ? trial->step : trial->stored_step);
        trial->stored_step = step;
    }
    trial->stored_step = script->steps + 1;
    write_half(script, hosts, trial->stored_step, SWEEP_FIRST_HALF);
    write_half(script, hosts, trial->stored_step, SWEEP_SECOND_HALF);
    for (size_t i = 0; i < script->hosts; i++) {
        assert_ok(party_finish(&hosts[i], SAVE_ENDING_EXITED, &err));
    }
    end_attempt(trial, hosts);
}

static void take_over(void *arg)
{
    inline_worker_freeze(true);
    retry(arg, "second");
    inline_worker_freeze(false);
}

static void note_reports(struct trial *trial)
{
    for (size_t i = 0; i < trial->sweep->script->hosts; i++) {
        struct mirror_status status;
        mirror_status(trial->hosts[i].mirror, &status);
        for (int step = 1; status.safe_save && step <= trial->step; step++) {
            if (status.safe_save_ms >= trial->began_ms[step]) {
                trial->stored_step = MAX(trial->stored_step, step);
            }
        }
    }
}

/* Call after anything that makes requests. Returns whether the first attempt goes on. */
static bool survives(struct trial *trial)
{
    const struct sweep *sweep = trial->sweep;
    bool had_struck =
        TAKE_AND_SET(trial->has_struck, trial->hosts[sweep->victim].fault.requests >= sweep->at);
    note_reports(trial);
    if (trial->has_struck && !had_struck && sweep->kind != FAULT_PAUSE) {
        assert_nothing_lost(trial);
    }
    return !trial->has_struck || sweep->sequel == SWEEP_SALVAGE;
}

/* The mirror sees the files at its first look, and captures them at its second. */
static bool rest(struct trial *trial, int64_t duration_ms)
{
    const int64_t ticks_ms[] = {POLL_MS, POLL_MS, duration_ms};
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < ARRAY_LEN(ticks_ms); i++) {
        party_tick(trial->hosts, trial->sweep->script->hosts, ticks_ms[i]);
        goes_on = survives(trial);
    }
    return goes_on;
}

/* The script exits as soon as it has made its last save, which is left to the last flush. */
static bool run_script(struct trial *trial)
{
    const struct sweep_script *script = trial->sweep->script;
    for (int step = 1; step <= script->steps; step++) {
        trial->step = step;
        trial->began_ms[step] = clock_wall_ms() + 1;
        write_half(script, trial->hosts, step, SWEEP_FIRST_HALF);
        if (!rest(trial, SECOND_MS)) {
            return false;
        }
        write_half(script, trial->hosts, step, SWEEP_SECOND_HALF);
        if (step < script->steps && !(rest(trial, GAP_MS) && rest(trial, POLL_MS))) {
            return false;
        }
        assert_true(trial->has_struck || trial->stored_step == MIN(step, script->steps - 1));
    }
    return true;
}

static bool start(struct trial *trial)
{
    const struct sweep *sweep = trial->sweep;
    struct fault *fault = &trial->hosts[sweep->victim].fault;
    const struct fault planned = {sweep->kind, sweep->at, take_over, .arg = trial};
    /* A host that is paused before it has its seat is simply the next writer. */
    if (sweep->kind != FAULT_PAUSE) {
        *fault = planned;
    }
    for (size_t i = 0; i < sweep->script->hosts; i++) {
        struct error err;
        bool has_started = party_resume(&trial->hosts[i], &err);
        bool goes_on = sweep->kind == FAULT_PAUSE || survives(trial);
        assert_ok(has_started || trial->has_struck);
        if (!has_started || !goes_on) {
            return false;
        }
    }
    if (sweep->kind == FAULT_PAUSE) {
        *fault = planned;
    }
    return true;
}

/* Returns a bit for each host whose last flush has failed. */
static unsigned finish(struct trial *trial)
{
    unsigned failed = 0;
    for (size_t i = 0; i < trial->sweep->script->hosts; i++) {
        struct error err;
        bool ok = party_finish(&trial->hosts[i], SAVE_ENDING_EXITED, &err);
        survives(trial);
        assert_ok(ok || trial->has_struck);
        assert_ok(ok || i == trial->sweep->victim || trial->sweep->kind == FAULT_PAUSE);
        failed |= (unsigned)!ok << i;
    }
    return failed;
}

static void salvage(struct trial *trial)
{
    SCOPED(party_done) struct party party;
    struct error err;
    open_host(trial, &party, "first", trial->sweep->victim, (struct mirror_job){0});
    assert_ok(party_finish(&party, SAVE_ENDING_USER, &err));
}

/* Returns whether the fault came to pass. */
static bool run_trial(const struct sweep *sweep)
{
    SCOPED(scratch_free) char *home = scratch_new();
    struct trial trial = {.sweep = sweep, .home = home};
    open_attempt(&trial, trial.hosts, "first", 1);
    bool has_exited = start(&trial) && run_script(&trial);
    bool is_flushed = has_exited && finish(&trial) == 0;
    end_attempt(&trial, trial.hosts);
    if (sweep->kind == FAULT_PAUSE && trial.has_struck) {
        assert_int_equal(restored_step(&trial), sweep->script->steps + 1);
    } else if (is_flushed || (has_exited && sweep->sequel == SWEEP_SALVAGE)) {
        if (!is_flushed) {
            assert_nothing_lost(&trial);
            salvage(&trial);
        }
        trial.stored_step = sweep->script->steps;
        assert_converged(&trial);
    } else {
        retry(&trial, sweep->sequel == SWEEP_RETRY_ELSEWHERE ? "second" : "first");
        assert_converged(&trial);
    }
    bucket_done(&trial.bucket);
    return trial.has_struck;
}

static void describe_saves(struct sweep *sweep)
{
    const struct sweep_script *script = sweep->script;
    SCOPED(scratch_free) char *dir = scratch_new();
    struct party hosts[SWEEP_MAX_HOSTS] = {{.dir = dir}, {.dir = dir}};
    sweep->saves[0] = audit_describe(dir);
    for (int step = 1; step <= script->steps + 1; step++) {
        write_half(script, hosts, step, SWEEP_FIRST_HALF);
        write_half(script, hosts, step, SWEEP_SECOND_HALF);
        sweep->saves[step] = audit_describe(dir);
    }
}

void sweep_run(const struct sweep_script *script, enum fault_kind kind, enum sweep_sequel sequel)
{
    assert_true(script->steps <= SWEEP_MAX_STEPS);
    static struct sweep sweep;
    sweep = (struct sweep){.script = script, .kind = kind, .sequel = sequel};
    running = &sweep;
    describe_saves(&sweep);
    for (; sweep.victim < script->hosts; sweep.victim++) {
        sweep.at = 1;
        while (run_trial(&sweep)) {
            sweep.at++;
        }
        assert_true(sweep.at > MIN_REQUESTS_PER_STEP * script->steps);
    }
    for (size_t step = 0; step < ARRAY_LEN(sweep.saves); step++) {
        free(sweep.saves[step]);
    }
    running = NULL;
}

int sweep_teardown(void **state)
{
    (void)state;
    if (running) {
        print_error("The fault was of kind %d, at request %d of host %zu.\n", running->kind,
                    running->at, running->victim);
        /* The trial's mirrors live on, with pointers into a stack that is gone. */
        _exit(EXIT_FAILURE);
    }
    return 0;
}
