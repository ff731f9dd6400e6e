/* Init: a container's first process. It runs the image's own command, or becomes `train`. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "host/handoff/script_context.h"
#include "host/runner/runner.h"
#include "host/sandbox/container.h"
#include "host/sandbox/container_permissions.h"
#include "host/sandbox/container_socket.h"
#include "host/sandbox/container_state.h"
#include "host/train/train.h"
#include "observe/stack/stacks.h"
#include "sys/thread.h"

enum { SHARE_EVERY_MS = 1000 };

/* Added to the grace time. The agent should be the one to kill, since it halts the mirror first. */
enum { AGENT_FIRST_MS = 5000 };

/* Constant while the listening thread runs. */
struct init {
    struct container_args args;
    int link;
};

static void init_done(struct init *init)
{
    container_args_done(&init->args);
    fd_close(&init->link);
}

/* The mirror runs outside, perhaps as another user, and some libraries save with mode 0600. */
static void share_mirrored(const struct init *init)
{
    struct stat kit;
    if (stat(PORTABLE_BINARY_DIR, &kit) == 0 && kit.st_uid != geteuid()) {
        VEC_EACH(folder, &init->args.mirrored) {
            container_permissions_share(*folder, kit.st_uid);
        }
    }
}

static void *listen_to_proxy(void *arg)
{
    const struct init *init = arg;
    for (;;) {
        char number;
        if (poll(&(struct pollfd){.fd = init->link, .events = POLLIN}, 1, SHARE_EVERY_MS) <= 0) {
            share_mirrored(init);
        } else if (read(init->link, &number, 1) == 1) {
            kill(getpid(), number);
        } else {
            kill(getpid(), SUPERVISOR_ORPHANED);
            return NULL;
        }
    }
}

static bool run_command(const struct container_args *args, struct script_end *end,
                        struct error *err)
{
    const struct script_run_options options = {.proc.argv = args->command.items,
                                               .grace_ms = args->grace_ms + AGENT_FIRST_MS,
                                               .gives_terminal = true,
                                               .report_fd = &args->report_fd};
    script_context_publish(environ, NULL);
    SCOPED(runner_freep) struct runner *runner = NULL;
    if (runner_new(&runner, err) && runner_script(runner, &options, end, NULL, err)) {
        return true;
    }
    return err->kind == ERROR_NOT_FOUND && str_eq(args->command.items[0], "train") &&
           error_hint(err, "the image has no ENTRYPOINT either, so name a script to run");
}

static int run_image(const struct container_args *args)
{
    SCOPED(script_end_done) struct script_end end = {0};
    struct error err;
    if (!run_command(args, &end, &err)) {
        end.report.status.code = EXIT_FAILURE;
        end.report.failure = xstrdup(err.text);
    }
    script_report_end(args->report_fd, &end.report);
    return end.report.status.code;
}

static bool we_serve(const struct container_args *args)
{
    SCOPED(freep) char *train = proc_which("train", NULL);
    bool needed = args->serves == CONTAINER_SERVES_IF_NEEDED && !train;
    if (needed && args->command.len > 1) {
        log_info("the image has no `train`, so the script runs without its ENTRYPOINT, %s",
                 args->command.items[0]);
    }
    return needed || args->serves == CONTAINER_SERVES_ALWAYS;
}

static void adopt_environment(const struct strv *env)
{
    unsetenv("LD_PRELOAD");
    VEC_EACH(item, env) {
        size_t len = strcspn(*item, "=");
        SCOPED(freep) char *name = xstrndup(*item, len);
        setenv(name, *item + len + 1, true);
    }
}

int container_init_main(void)
{
    /* The kernel drops a signal to a first process unless it is caught or blocked. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SUPERVISOR_ORPHANED);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    SCOPED(init_done) struct init init = {.link = -1};
    struct error err;
    if (!container_socket_call(&init.args, &init.link, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    adopt_environment(&init.args.env);
    bool serving = we_serve(&init.args);
    if (serving) {
        setenv(HANDOFF_VARIABLE, PORTABLE_BINARY_DIR "/" CONTAINER_HANDOFF_NAME, true);
    } else {
        unsetenv(ROSTER_SECRET_VARIABLE);
    }
    stacks_serve(init.args.stacks_fd);
    pthread_t listener = thread_start(listen_to_proxy, &init);
    int code = serving ? train_main(init.args.report_fd) : run_image(&init.args);
    send(init.link, &(uint8_t){(uint8_t)code}, 1, MSG_NOSIGNAL);
    shutdown(init.link, SHUT_RD);
    pthread_join(listener, NULL);
    return code;
}
