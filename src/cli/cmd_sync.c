#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/mirroring.h"
#include "cli/options.h"
#include "formats/crc.h"
#include "host/runner/script_run.h"
#include "observe/failure/diagnoser.h"

struct sync {
    struct mirroring mirroring;
    const char *dir;
    const char *uri;
    bool once;
    int64_t grace_ms;
    struct stall_policy stall;
    struct save_policy policy;
    struct strv command;
    struct script_run *run; /* while the command runs */
    struct script_end end;
    int exit_code; /* the command's */
};

static bool start(struct mirroring *mirroring, struct error *err)
{
    return mirror_start(mirroring->mirror, &mirroring->progress, err);
}

static bool resume(struct mirroring *mirroring, struct error *err)
{
    return mirror_resume(mirroring->mirror, &mirroring->progress, err);
}

static bool finish(struct mirroring *mirroring, struct error *err)
{
    return mirror_finish(mirroring->mirror, &mirroring->ending, &mirroring->progress, err);
}

static void on_signal(void *arg)
{
    struct sync *sync = ((struct mirroring *)arg)->arg;
    if (sync->run) {
        script_run_stop(sync->run, sync->mirroring.signals == 1 ? NEVER_MS : 0);
    } else {
        loop_quit(sync->mirroring.loop);
    }
}

/* Into a pipe, Python would otherwise hold its output back, and look stalled. */
static void build_environment(struct strv *env)
{
    static const char *const names[] = {"PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"};
    strv_extend(env, environ);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        strv_setenv(env, names[i], getenv(names[i]) ?: "1");
    }
}

static void run_command(struct sync *sync)
{
    SCOPED(strv_done) struct strv env = {0};
    build_environment(&env);
    SCOPED(freep) char *here = getcwd(NULL, 0);
    const struct watchdog_options watching = {
        .policy = sync->stall,
        .program = path_base(sync->command.items[0]),
        .code_dirs = (char *[]){here, NULL},
        .folders = (char *[]){(char *)sync->dir, (char *)sync->dir, NULL},
    };
    const struct script_run_options options = {
        .proc = {.argv = sync->command.items, .env = env.items},
        .grace_ms = sync->grace_ms,
        .passes_signals = true,
        .mirror = sync->mirroring.mirror,
        .watchdog = &watching,
    };
    struct error err;
    if (!script_run_start(sync->mirroring.loop, &options, &sync->run, &err)) {
        log_error("%s", err.text);
        sync->exit_code = err.kind == ERROR_NOT_FOUND ? 127 : 126; /* as a shell has it */
        return;
    }
    SCOPED_JSON json_t *diagnosis = script_run_wait(sync->run, &sync->end);
    script_run_free(TAKE(sync->run));
    if (diagnosis) {
        log_error("%s", diagnoser_bare(json_get_str(diagnosis, "Reason")));
    }
    const struct script_verdict verdict = script_end_judge(&sync->end);
    sync->exit_code = verdict.exit_code;
    sync->mirroring.ending = verdict.ending;
}

static int run(struct sync *sync)
{
    struct mirroring *mirroring = &sync->mirroring;
    struct error err;
    mirroring->ending.how = sync->once              ? SAVE_ENDING_USER
                            : sync->command.len > 0 ? SAVE_ENDING_CRASHED
                                                    : SAVE_ENDING_DETACHED;
    if (sync->command.len > 0 ? !mirroring_run(mirroring, "restoring", resume, &err)
                              : !sync->once && !mirroring_run(mirroring, "starting", start, &err)) {
        return mirroring_fail(mirroring, &err);
    }
    mirroring->on_signal = on_signal;
    mirroring->arg = sync;
    if (sync->command.len > 0 && mirroring->signals > 0) {
        sync->exit_code = 128 + mirroring->last_signal;
    } else if (sync->command.len > 0) {
        run_command(sync);
    } else if (!sync->once && mirroring->signals == 0) {
        log_info("mirroring %s to %s until stopped", sync->dir, sync->uri);
        loop_run(mirroring->loop);
    }
    /* A scheduler's one signal must not cost the flush, even if the command has just ended. */
    mirroring->on_signal = NULL;
    mirroring->cancel_at = sync->once ? 1 : MAX(mirroring->signals, 1) + 1;
    int code =
        mirroring_run(mirroring, "uploading", finish, &err) ? 0 : mirroring_fail(mirroring, &err);
    return sync->exit_code ?: code;
}

/* A scheduler's next try is the same job for as long as the command and its files are the same. */
static char *identify_job(const struct strv *command)
{
    uint32_t crc = 0;
    VEC_EACH(word, command) {
        struct stat st;
        crc = crc32c_add(crc, *word, strlen(*word) + 1);
        if (stat(*word, &st) == 0 && S_ISREG(st.st_mode)) {
            crc = crc32c_add(crc, &st.st_mtim, sizeof(st.st_mtim));
        }
    }
    return command->len > 0 ? xasprintf("sync %08x", crc) : NULL;
}

static bool open_mirror(struct sync *sync, const char *keep, int64_t timeout_ms, struct error *err)
{
    if (keep && !save_policy_parse_keep(keep, &sync->policy.keep, err)) {
        return error_wrap(err, "--keep");
    }
    SCOPED(freep) char *job = identify_job(&sync->command);
    const struct own_files own = {.since_ns = clock_file_ns()};
    const struct mirror_options options = {.dir = sync->dir,
                                           .uri = sync->uri,
                                           .job.name = job,
                                           .policy = sync->policy,
                                           .own = job ? &own : NULL};
    return mirroring_open(&sync->mirroring, options, timeout_ms, err);
}

static bool check_call(struct sync *sync, const char *on_stall, struct error *err)
{
    if (on_stall && !on_stall_parse(on_stall, &sync->stall.action, err)) {
        return error_wrap(err, "--on-stall");
    }
    if ((on_stall || sync->stall.after_ms) && sync->command.len == 0) {
        return error_set(err, ERROR_INVALID, "only a command can stall; give one after --");
    }
    if (sync->once && sync->command.len > 0) {
        return error_set(err, ERROR_INVALID, "--once runs no command; leave out one or the other");
    }
    if (sync->once && !str_starts(sync->dir, "s3://") && !fs_is_dir(sync->dir)) {
        return error_set(err, ERROR_INVALID, "there is no folder %s", sync->dir);
    }
    return true;
}

int cmd_sync(int argc, char **argv)
{
    struct sync sync = {.grace_ms = 2 * MINUTE_MS};
    int64_t timeout_ms = MIRRORING_TIMEOUT_MS;
    const char *on_stall = NULL;
    const char *keep = NULL;
    const struct cli_option options[] = {
        {.name = "once", .help = "commit what is there, and exit", .flag = &sync.once},
        SAVE_OPTIONS(keep, sync.policy.gap_ms),
        {.name = "upload-timeout",
         .value = "TIME",
         .help = "at the end, give up when the store takes nothing for this long (10m)",
         .time_ms = &timeout_ms},
        {.name = "stop-grace",
         .value = "TIME",
         .help = "how long COMMAND has between SIGTERM and SIGKILL (2m)",
         .time_ms = &sync.grace_ms},
        {.name = "stall-after",
         .value = "TIME",
         .help = "no progress by COMMAND for this long is a stall (learned)",
         .time_ms = &sync.stall.after_ms},
        {.name = "on-stall",
         .value = "ACTION",
         .help = "warn, fail, or restart, which is fail with exit code 75 (warn)",
         .text = &on_stall},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "sync",
        .usage = "[OPTION...] DIR URI\n[OPTION...] DIR URI -- COMMAND...",
        .about = "Mirrors DIR to URI, one whole save at a time, until a signal; then flushes.\n"
                 "With a COMMAND, first restores DIR, and exits with the command's code.",
        .examples = "spotter sync ./checkpoints s3://bucket/run-7 -- python train.py\n"
                    "spotter sync --once ./checkpoints /mnt/backup/run-7",
        .options = options,
        .min_operands = 2,
        .max_operands = 2,
        .trailing = &sync.command,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int code;
    if (cli_parse(&syntax, argc, argv, &operands, &code)) {
        sync.dir = operands.items[0];
        sync.uri = operands.items[1];
        struct error err;
        code = check_call(&sync, on_stall, &err) && open_mirror(&sync, keep, timeout_ms, &err)
                   ? run(&sync)
                   : cli_refuse(&err);
    }
    script_end_done(&sync.end);
    mirroring_done(&sync.mirroring);
    strv_done(&sync.command);
    return code;
}
