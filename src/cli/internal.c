/* The commands that Spotter starts itself. Their arguments may change between releases. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backend/kubernetes/pod.h"
#include "backend/kubernetes/pod_folders.h"
#include "backend/slurm/slurm_steps.h"
#include "base/fs.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "host/agent/agent.h"
#include "host/ranks/ranks.h"
#include "host/sandbox/container.h"
#include "host/sandbox/container_permissions.h"
#include "host/sandbox/container_socket.h"
#include "host/sandbox/sandbox.h"
#include "host/serving/serving.h"
#include "host/train/mpi_session.h"
#include "job/abroad/keeper_abroad.h"
#include "job/abroad/relay.h"
#include "job/keeper/keeper.h"
#include "job/keeper/late_notifier.h"
#include "job/tuning/controller.h"
#include "server/sagemaker/create_job.h"
#include "sys/fuse_mount.h"

/* _keeper NAME */
int cmd_keeper(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return cli_refuse_internal(argv[0]);
    }
    return keeper_main(argv[1], &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _controller NAME */
int cmd_controller(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return cli_refuse_internal(argv[0]);
    }
    return controller_main(argv[1], create_job_from_shell, &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _relay NAME */
int cmd_relay(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return cli_refuse_internal(argv[0]);
    }
    return relay_main(argv[1], &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _abroad ORDERS, on a job's first host in a cluster */
int cmd_abroad(int argc, char **argv)
{
    return argc == 2 ? keeper_abroad_main(argv[1]) : cli_refuse_internal(argv[0]);
}

/* _tell FIFO COMMANDS, beside that keeper */
int cmd_tell(int argc, char **argv)
{
    struct error err;
    if (argc != 3) {
        return cli_refuse_internal(argv[0]);
    }
    SCOPED(fd_close) int fd = open(argv[1], O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    bool ok = fd < 0 ? error_errno(&err, errno, "reach the job's keeper")
                     : fd_write_all(fd, argv[2], strlen(argv[2]), &err);
    return ok ? EXIT_SUCCESS : cli_fail(&err);
}

/* _herald NAME */
int cmd_herald(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return cli_refuse_internal(argv[0]);
    }
    return late_notifier_main(argv[1], &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _agent JOB_DIR HOST ATTEMPT run|salvage */
int cmd_agent(int argc, char **argv)
{
    struct error err;
    int64_t attempt;
    if (argc != 5 || !str_to_int(argv[3], 1, INT32_MAX, &attempt)) {
        return cli_refuse_internal(argv[0]);
    }
    enum agent_mode mode = str_eq(argv[4], "salvage") ? AGENT_SALVAGE : AGENT_RUN;
    int code =
        agent_main(argv[1], argv[2], (int)attempt, mode, &err) ? EXIT_SUCCESS : cli_fail(&err);
    close(AGENT_LOCK_FD);
    late_notifier_look(argv[1]);
    return code;
}

/* _batch JOB_DIR TOKEN, in an allocation */
int cmd_batch(int argc, char **argv)
{
    struct error err;
    if (argc != 3) {
        return cli_refuse_internal(argv[0]);
    }
    return slurm_batch_main(argv[1], argv[2], &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _node JOB_DIR ATTEMPT, as its task */
int cmd_node(int argc, char **argv)
{
    struct error err;
    int64_t attempt;
    if (argc != 3 || !str_to_int(argv[2], 1, INT32_MAX, &attempt)) {
        return cli_refuse_internal(argv[0]);
    }
    return slurm_node_main(argv[1], (int)attempt, &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _kit spotter|image, in an init container of a pod */
int cmd_kit(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return cli_refuse_internal(argv[0]);
    }
    bool ok = str_eq(argv[1], "image") ? pod_folders_keep_image(&err) : pod_folders_create(&err);
    return ok ? EXIT_SUCCESS : cli_fail(&err);
}

/* _pod, as a pod's first process */
int cmd_pod(int argc, char **argv)
{
    return argc == 1 ? pod_main() : cli_refuse_internal(argv[0]);
}

/* _probe SCRATCH [isolated] */
int cmd_probe(int argc, char **argv)
{
    struct error err;
    if (argc != 2 && argc != 3) {
        return cli_refuse_internal(argv[0]);
    }
    if (!sandbox_probe_child(argv[1], argc == 3, &err)) {
        fputs(err.text, stdout);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

/* _mount SOCKETS PID, or alone to try whether FUSE is allowed */
int cmd_mount(int argc, char **argv)
{
    struct error err;
    int64_t pid = 0;
    if (argc != 1 && (argc != 3 || !str_to_int(argv[2], 1, INT32_MAX, &pid))) {
        return cli_refuse_internal(argv[0]);
    }
    bool ok = argc == 1 ? fuse_mount_probe(&err)
                        : fuse_mount_all(argv[1], SPEC_BASE_DIR "/input/data", (pid_t)pid, &err);
    dprintf(STDOUT_FILENO, "%s", ok ? "" : err.text);
    _exit(ok ? EXIT_SUCCESS : EXIT_FAILURE); /* exit handlers may need the host's /proc and /dev */
}

/* _rsh HOST WORD..., from mpirun */
int cmd_rsh(int argc, char **argv)
{
    struct error err;
    if (argc < 3) {
        return cli_refuse_internal(argv[0]);
    }
    return mpi_session_request(argv[1], argv + 2, &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _container JOB_DIR HOST ATTEMPT */
int cmd_container(int argc, char **argv)
{
    struct error err;
    int64_t number;
    if (argc != 4 || !str_to_int(argv[3], 1, INT32_MAX, &number)) {
        return cli_refuse_internal(argv[0]);
    }
    SCOPED(attempt_done) struct attempt attempt = {0};
    return attempt_init(&attempt, argv[1], argv[2], (int)number, &err)
               ? container_proxy_main(&attempt)
               : cli_fail(&err);
}

/* _init, in a container */
int cmd_init(int argc, char **argv)
{
    return argc == 1 ? container_init_main() : cli_refuse_internal(argv[0]);
}

/* _reclaim, in a container */
int cmd_reclaim(int argc, char **argv)
{
    struct error err;
    if (argc != 1) {
        return cli_refuse_internal(argv[0]);
    }
    return container_permissions_reclaim(CONTAINER_ATTEMPT, &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _launch, with the words of rank_args_add */
int cmd_launch(int argc, char **argv)
{
    (void)argc;
    SCOPED(rank_args_done) struct rank_args args = {0};
    return rank_args_parse(argv, &args) ? launcher_supervisor_main(&args)
                                        : cli_refuse_internal(argv[0]);
}

/* _rank NUMBER|VARIABLE */
int cmd_rank(int argc, char **argv)
{
    return argc == 2 ? rank_stand_in_main(argv[1]) : cli_refuse_internal(argv[0]);
}

/* _minder NUMBER|VARIABLE */
int cmd_minder(int argc, char **argv)
{
    return argc == 2 ? rank_supervisor_main(argv[1]) : cli_refuse_internal(argv[0]);
}

/* _model COMMAND..., as the script of an endpoint or a transform */
int cmd_model(int argc, char **argv)
{
    return argc > 1 ? serving_main(argv + 1) : cli_refuse_internal(argv[0]);
}
