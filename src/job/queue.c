#include "job/queue.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "sys/lock.h"
#include "sys/proc.h"

enum { SOON_MS = 100, LATE_MS = 5000 };

static int64_t max_jobs(const struct spec *spec)
{
    return json_get_int(spec->settings, SETTING_MAX_JOBS, 0);
}

bool queue_applies(const struct spec *spec)
{
    return max_jobs(spec) > 0 || spec->gpus > 0 || spec->gpus == SPEC_ALL_GPUS;
}

void queue_machine_gpus(struct strv *out)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible) {
        strv_split(out, *visible == '-' ? "" : visible, ", ");
        return;
    }
    SCOPED(proc_capture_done) struct proc_capture tool = {0};
    SCOPED(strv_done) struct strv lines = {0};
    struct error ignored; /* no driver, no GPU */
    const struct proc_options options = {.argv = (char *[]){"nvidia-smi", "--list-gpus", NULL}};
    if (proc_capture(&options, MINUTE_MS, MIB, &tool, &ignored) && tool.status.code == 0) {
        strv_split(&lines, buf_str(&tool.out), "\n");
    }
    VEC_EACH(line, &lines) {
        if (str_starts(*line, "GPU ")) {
            strv_addf(out, "%zu", out->len);
        }
    }
}

/* Loading a job is what finds out that its keeper has died, so a dead one holds up nobody. */
static bool look_ahead(const struct job *job, struct queue_answer *answer, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!db_unended_before(job->db, job->id, &names, err)) {
        return false;
    }
    int64_t limit = max_jobs(job->spec);
    int64_t running = 0;
    for (size_t i = 0; i < names.len && !answer->waits_for; i++) {
        SCOPED(job_done) struct job other = {0};
        struct error gone;
        if (!job_load(&other, job->db, names.items[i], &gone) || state_has_ended(&other.state)) {
            continue;
        }
        if (str_eq(state_current(&other.state)->status, QUEUE_STATUS)) {
            answer->waits_for = "Waiting behind earlier jobs";
            answer->ask_again_ms =
                MIN(SOON_MS * MAX((int64_t)names.len / MAX(limit, 4), 1), LATE_MS);
        } else if (++running == limit) {
            answer->waits_for = "Waiting for a running job to end";
        }
    }
    return true;
}

/* A GPU's lock names the job that last had it. The script of one whose keeper has died goes on
 * for its grace time. */
static bool is_still_used(struct db *db, const char *lock_path)
{
    SCOPED(buf_done) struct buf name = {0};
    SCOPED(job_done) struct job last = {0};
    struct error unused;
    return fs_read(lock_path, KIB, &name, &unused) && name.len > 0 &&
           job_load(&last, db, name.data, &unused) && job_has_agent(&last);
}

static bool take_gpus(struct queue_place *place, const struct job *job,
                      const struct strv *machine_gpus, size_t wanted, struct error *err)
{
    SCOPED(freep) char *dir = NULL;
    if (wanted > 0 && (!home_path("gpus", &dir, err) || !fs_mkdirs(dir, 0700, err))) {
        return false;
    }
    for (size_t i = 0; i < machine_gpus->len && place->gpus.len < wanted; i++) {
        SCOPED(freep) char *path = xasprintf("%s/%s.lock", dir, path_base(machine_gpus->items[i]));
        SCOPED(fd_close) int lock = -1;
        if (!lock_take(path, &lock, err) && err->kind != ERROR_CONFLICT) {
            return false;
        }
        if (lock < 0 || is_still_used(job->db, path)) {
            continue;
        }
        VEC_PUSH(&place->locks, TAKE_FD(lock));
        strv_add(&place->gpus, machine_gpus->items[i]);
        if (!fs_write(path, job->spec->name, strlen(job->spec->name), 0600, err)) {
            return false;
        }
    }
    return true;
}

bool queue_try(struct queue_place *place, const struct job *job, const struct strv *machine_gpus,
               struct queue_answer *ret_answer, struct error *err)
{
    int asked = job->spec->gpus;
    size_t wanted =
        MIN(asked == SPEC_ALL_GPUS ? SIZE_MAX : (size_t)MAX(asked, 0), machine_gpus->len);
    struct queue_answer answer = {.ask_again_ms = SOON_MS};
    if (!look_ahead(job, &answer, err) ||
        (!answer.waits_for && !take_gpus(place, job, machine_gpus, wanted, err))) {
        return false;
    }
    if (!answer.waits_for && place->gpus.len < wanted) {
        answer.waits_for = "Waiting for GPUs that another job has";
        queue_leave(place);
    }
    *ret_answer = answer;
    return true;
}

void queue_leave(struct queue_place *place)
{
    VEC_EACH(lock, &place->locks) {
        (void)!ftruncate(*lock, 0);
        fd_close(lock);
    }
    free(place->locks.items);
    strv_done(&place->gpus);
    *place = (struct queue_place){0};
}
