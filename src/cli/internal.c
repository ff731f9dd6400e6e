/* The commands that Spotter starts itself. Their arguments may change between releases. */
#include <stdio.h>

#include "base/log.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "host/agent.h"
#include "host/sandbox.h"
#include "job/keeper.h"

static int refuse(const char *name)
{
    log_error("%s is for Spotter's own use; see 'spotter --help'", name);
    return EXIT_USAGE;
}

/* _keeper NAME */
int cmd_keeper(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return refuse(argv[0]);
    }
    return keeper_main(argv[1], &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _agent JOB_DIR HOST ATTEMPT run|salvage */
int cmd_agent(int argc, char **argv)
{
    struct error err;
    int64_t attempt;
    if (argc != 5 || !str_to_int(argv[3], 1, INT32_MAX, &attempt)) {
        return refuse(argv[0]);
    }
    enum agent_mode mode = str_eq(argv[4], "salvage") ? AGENT_SALVAGE : AGENT_RUN;
    return agent_main(argv[1], argv[2], (int)attempt, mode, &err) ? EXIT_SUCCESS : cli_fail(&err);
}

/* _probe SCRATCH */
int cmd_probe(int argc, char **argv)
{
    struct error err;
    if (argc != 2) {
        return refuse(argv[0]);
    }
    if (!sandbox_probe_child(argv[1], &err)) {
        fputs(err.text, stdout);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
