#include "host/sandbox/sandbox_exec.h"

#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "host/handoff/script_context.h"
#include "host/sandbox/container_state.h"
#include "spec/layout.h"
#include "sys/proc.h"

/* The copy of Spotter inside sets the variables, so that none is on the engine's command line. */
static bool exec_in_container(const struct attempt *attempt, char *const *command,
                              struct error *err)
{
    SCOPED(container_state_done) struct container_state record = container_state_of(attempt);
    if (!fs_exists(record.pid_file) || !container_state_read(&record, err)) {
        return error_set(err, ERROR_TRANSIENT, "its container is not running");
    }
    SCOPED(strv_done) struct strv argv = {0};
    strv_extend(&argv, (char *[]){record.engine, "exec", "--interactive", NULL});
    if (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)) {
        strv_add(&argv, "--tty");
    }
    strv_add(&argv, record.name);
    strv_extend(&argv, record.spotter.items);
    strv_add(&argv, "_enter");
    strv_extend(&argv, command);
    return proc_replace(argv.items, environ, err);
}

bool sandbox_exec(const struct attempt *attempt, char *const *command, struct error *err)
{
    if (attempt->spec->needs_engine) {
        return exec_in_container(attempt, command, err);
    }
    SCOPED(freep) char *handoff = path_join(attempt->dir, LAYOUT_HANDOFF);
    return script_context_enter(script_context_find(handoff), command, err);
}
