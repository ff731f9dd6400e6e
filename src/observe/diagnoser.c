#include "observe/diagnoser.h"

#include "base/mem.h"
#include "base/str.h"

struct diagnoser {
    char *program;
};

struct diagnoser *diagnoser_new(const struct diagnoser_options *options)
{
    struct diagnoser *diagnoser = xcalloc(1, sizeof(*diagnoser));
    diagnoser->program = xstrdup(options->program ?: "the command");
    return diagnoser;
}

void diagnoser_free(struct diagnoser *diagnoser)
{
    if (diagnoser) {
        free(diagnoser->program);
        free(diagnoser);
    }
}

void diagnoser_feed(struct diagnoser *diagnoser, int fd, const char *data, size_t len)
{
    (void)diagnoser, (void)fd, (void)data, (void)len;
}

json_t *diagnoser_conclude(struct diagnoser *diagnoser, const struct diagnoser_end *end)
{
    SCOPED(freep) char *status = proc_status_text(end->status);
    SCOPED(freep) char *exit = xasprintf("%s %s", diagnoser->program, status);
    SCOPED(freep) char *file = xstrdup(end->failure_file ?: "");
    const char *written = str_trim(file);
    const char *cause = *written ? written : end->failed_step ?: end->status.signal ? status : exit;
    SCOPED(freep) char *reason = xasprintf("AlgorithmError: %s", cause);
    return json_pack("{so so sb}", "Reason", json_text(reason), "Cause", json_text(cause),
                     "FromScript", *written != '\0');
}

json_t *diagnoser_dumps(struct diagnoser *diagnoser)
{
    (void)diagnoser;
    return json_array();
}
