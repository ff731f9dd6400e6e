#include "backend/slurm/slurm_job.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/slurm/slurm_plan.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/shared_folders.h"
#include "sys/proc.h"

#define RECORD "slurm.json"
#define ENVIRONMENT "environment"
#define SCRIPT "batch.sh"

#define COMMAND_TIMEOUT_MS MINUTE_MS
#define OUTPUT_MAX_BYTES (16 * MIB)

enum { TOKEN_BYTES = 8, TAIL_BYTES = 16 * 1024 };

bool slurm_command(char *const *argv, char *const *env, char **ret_output, struct error *err)
{
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    const struct proc_options options = {.argv = argv, .env = env};
    if (!proc_capture(&options, COMMAND_TIMEOUT_MS, OUTPUT_MAX_BYTES, &child, err)) {
        return false;
    }
    if (child.status.code == 0) {
        *ret_output = buf_take(&child.out);
        return true;
    }
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, buf_str(&child.errors), "\n");
    SCOPED(freep) char *message = lines.len > 0 ? strv_join(&lines, "; ") : NULL;
    SCOPED(freep) char *status = proc_status_text(child.status);
    return message ? error_set(err, slurm_is_transient(message) ? ERROR_TRANSIENT : ERROR_INVALID,
                               "%s", message)
                   : error_set(err, ERROR_TRANSIENT, "%s %s", argv[0], status);
}

static bool read_environment(const char *job_dir, struct strv *env, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, ENVIRONMENT);
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read(path, OUTPUT_MAX_BYTES, &text, err)) {
        return false;
    }
    for (size_t at = 0; at < text.len; at += strlen(text.data + at) + 1) {
        strv_add(env, text.data + at);
    }
    return true;
}

static bool run(const char *job_dir, char *const *argv, char **ret_output, struct error *err)
{
    SCOPED(strv_done) struct strv env = {0};
    return read_environment(job_dir, &env, err) && slurm_command(argv, env.items, ret_output, err);
}

/* Those of an allocation that the submitter is in would be taken for the job's own, and a user's
 * defaults for squeue and sinfo would hide the job. */
static bool is_passed_on(const char *item)
{
    if (str_starts(item, "SLURM_")) {
        return str_starts(item, "SLURM_CONF") || str_starts(item, "SLURM_CLUSTERS=");
    }
    return !str_starts(item, "SQUEUE_") && !str_starts(item, "SINFO_") &&
           !str_starts(item, "SCANCEL_") && !str_starts(item, "SBATCH_WAIT=") &&
           !str_starts(item, "SBATCH_ARRAY_INX=") && !str_starts(item, "CUDA_VISIBLE_DEVICES=");
}

static bool copy_program(const char *path, struct error *err)
{
    SCOPED(fd_close) int from = open(PROC_SELF, O_RDONLY | O_CLOEXEC);
    SCOPED(fd_close) int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    return (from >= 0 && to >= 0 ? fd_copy(from, to, err) : error_errno(err, errno, "open")) ||
           error_wrap(err, "copy Spotter to %s", path);
}

bool slurm_job_prepare(const char *job_dir, struct error *err)
{
    static const char script[] = "#!/bin/sh\nexec \"$@\"\n";
    SCOPED(freep) char *env_path = path_join(job_dir, ENVIRONMENT);
    SCOPED(freep) char *program_path = path_join(job_dir, SLURM_JOB_PROGRAM);
    SCOPED(freep) char *script_path = path_join(job_dir, SCRIPT);
    SCOPED(buf_done) struct buf env = {0};
    for (char **item = environ; *item; item++) {
        if (is_passed_on(*item)) {
            buf_add(&env, *item, strlen(*item) + 1);
        }
    }
    return fs_exists(env_path) || (copy_program(program_path, err) &&
                                   fs_write(script_path, script, strlen(script), 0600, err) &&
                                   fs_replace(env_path, buf_str(&env), env.len, 0600, err));
}

static void remove_file(const char *job_dir, const char *name)
{
    SCOPED(freep) char *path = path_join(job_dir, name);
    unlink(path);
}

void slurm_job_clear(const char *job_dir)
{
    remove_file(job_dir, ENVIRONMENT);
    remove_file(job_dir, SLURM_JOB_PROGRAM);
    remove_file(job_dir, SCRIPT);
}

bool slurm_job_read(const char *job_dir, struct slurm_job *ret_job, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, RECORD);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, MIB, &json, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    *ret_job = (struct slurm_job){
        .id = xstrdup(json_get_str(json, "Id")),
        .token = xstrdup(json_get_str(json, "Token")),
        .first_attempt = (int)json_get_int(json, "FirstAttempt", 0),
        .time_left_ms = json_get_int(json, "TimeLeftMs", 0),
    };
    return true;
}

static bool write_record(const char *job_dir, const struct slurm_job *job, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, RECORD);
    SCOPED_JSON json_t *json =
        json_pack("{ss* ss* si sI}", "Id", job->id, "Token", job->token, "FirstAttempt",
                  job->first_attempt, "TimeLeftMs", (json_int_t)job->time_left_ms);
    return json_replace(path, json, 0600, err);
}

bool slurm_job_confirm(const char *job_dir, struct slurm_job *job, const char *id,
                       struct error *err)
{
    if (job->id) {
        return true;
    }
    job->id = xstrdup(id);
    return write_record(job_dir, job, err);
}

void slurm_job_done(struct slurm_job *job)
{
    free(job->id);
    free(job->token);
    *job = (struct slurm_job){0};
}

/* A job that asks for more than its partition allows would wait for ever. */
static bool find_limit(const struct spec *spec, const struct strv *env, int64_t time_left_ms,
                       int64_t *ret_limit_ms, struct error *err)
{
    SCOPED(freep) char *listing = NULL;
    if (!slurm_command((char *[]){"sinfo", "--noheader", "--all", "--format=%P %l", NULL},
                       env->items, &listing, err) &&
        err->kind == ERROR_TRANSIENT) {
        return false;
    }
    SCOPED(strv_done) struct strv options = {0};
    slurm_options_of(spec, &options);
    const char *chosen = slurm_chosen_partitions(&options, strv_getenv(env, "SBATCH_PARTITION"));
    *ret_limit_ms =
        slurm_time_limit(spec, time_left_ms, slurm_partition_limit(listing ?: "", chosen));
    return true;
}

bool slurm_job_submit(const char *job_dir, const struct spec *spec, struct slurm_job *job,
                      struct error *err)
{
    SCOPED(strv_done) struct strv env = {0};
    int64_t limit_ms;
    free(TAKE(job->id));
    free(TAKE_AND_SET(job->token, random_hex(TOKEN_BYTES)));
    if (!shared_folders_create(job_dir, spec, err) || !read_environment(job_dir, &env, err) ||
        !find_limit(spec, &env, job->time_left_ms, &limit_ms, err) ||
        !write_record(job_dir, job, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv argv = {0};
    strv_add(&argv, "sbatch");
    slurm_add_options(&argv, spec, job_dir, limit_ms);
    strv_add_owned(&argv, path_join(job_dir, SCRIPT));
    strv_add_owned(&argv, path_join(job_dir, SLURM_JOB_PROGRAM));
    strv_extend(&argv, (char *[]){"_batch", (char *)job_dir, job->token, NULL});
    SCOPED(freep) char *answer = NULL;
    if (!slurm_command(argv.items, env.items, &answer, err)) {
        return false;
    }
    const char *line = str_trim(answer);
    line = strrchr(line, '\n') ? strrchr(line, '\n') + 1 : line; /* sites print notices first */
    size_t digits = strspn(line, "0123456789");
    if (digits == 0) {
        return error_set(err, ERROR_INVALID, "sbatch has answered '%s', and no job id", line);
    }
    job->id = xstrndup(line, digits);
    return write_record(job_dir, job, err);
}

bool slurm_job_ask(const char *job_dir, const char *id, char **ret_state, char **ret_reason,
                   struct error *err)
{
    SCOPED(freep) char *answer = NULL;
    char *const argv[] = {"squeue",   "--noheader", "--states=all", "--format=%T\n%r\n%Z", "--jobs",
                          (char *)id, NULL};
    if (!run(job_dir, argv, &answer, err) && !strstr(err->text, "Invalid job id")) {
        return false;
    }
    /* A controller that has lost its state gives the id to someone else. */
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, answer ?: "", "\n");
    bool ours = lines.len >= 3 && str_eq(path_base(lines.items[lines.len - 1]), path_base(job_dir));
    *ret_state = xstrdup(ours ? lines.items[0] : "");
    *ret_reason = xstrdup(ours ? lines.items[1] : "");
    return true;
}

bool slurm_job_visit(const struct spec *spec, const char *job_dir, const char *node,
                     char *const *words, struct error *err)
{
    (void)spec;
    SCOPED(slurm_job_done) struct slurm_job job = {0};
    SCOPED(strv_done) struct strv env = {0};
    if (!slurm_job_read(job_dir, &job, err) || !read_environment(job_dir, &env, err)) {
        return false;
    }
    if (!job.id) {
        return error_set(err, ERROR_TRANSIENT, "Slurm has not started it");
    }
    strv_setenv(&env, "TERM", getenv("TERM"));
    SCOPED(strv_done) struct strv argv = {0};
    strv_split(&argv,
               "srun --overlap --nodes=1 --ntasks=1 --mpi=none --export=ALL "
               "--chdir=/ --quiet",
               " ");
    strv_addf(&argv, "--jobid=%s", job.id);
    strv_addf(&argv, "--nodelist=%s", node);
    if (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
        strv_add(&argv, "--pty");
    }
    strv_add_owned(&argv, path_join(job_dir, SLURM_JOB_PROGRAM));
    strv_extend(&argv, (char *[]){"_visit", (char *)job_dir, NULL});
    strv_extend(&argv, words);
    return proc_replace(argv.items, env.items, err);
}

void slurm_job_hurry(const char *job_dir, const char *id)
{
    SCOPED(freep) char *which = xasprintf("JobId=%s", id);
    SCOPED(freep) char *answer = NULL;
    struct error forbidden;
    run(job_dir, (char *[]){"scontrol", "update", which, "StartTime=now", NULL}, &answer,
        &forbidden);
}

char *slurm_job_output(const char *job_dir, const char *id)
{
    SCOPED(freep) char *path = xasprintf("%s/" SLURM_JOB_OUTPUT("%s"), job_dir, id);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) {
        return NULL;
    }
    char *tail = xcalloc(TAIL_BYTES + 1, 1);
    (void)!pread(fd, tail, TAIL_BYTES, MAX(st.st_size - TAIL_BYTES, 0));
    return tail;
}

void slurm_job_cancel(const char *job_dir, bool still_there)
{
    SCOPED(slurm_job_done) struct slurm_job job = {0};
    SCOPED(freep) char *answer = NULL;
    struct error err;
    slurm_job_read(job_dir, &job, &err);
    bool is_live = job.id && job.token && still_there;
    free(TAKE(job.token));
    if (!write_record(job_dir, &job, &err)) {
        remove_file(job_dir, RECORD);
    }
    if (is_live && !run(job_dir, (char *[]){"scancel", job.id, NULL}, &answer, &err)) {
        log_warning("cancel Slurm job %s: %s; if it starts again, it ends at once", job.id,
                    err.text);
    }
}
