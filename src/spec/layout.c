#include "spec/layout.h"

#include <unistd.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "sys/scheduler.h"

char *layout_attempt_dir(const char *job_dir, int attempt, const char *host)
{
    return xasprintf("%s/attempt-%d/%s", job_dir, attempt, host);
}

char *layout_attempt_file(const char *job_dir, int attempt, const char *host, const char *name)
{
    SCOPED(freep) char *dir = layout_attempt_dir(job_dir, attempt, host);
    return path_join(dir, name);
}

char *layout_log(const char *job_dir, const char *writer)
{
    return xasprintf("%s/" LAYOUT_LOGS "/%s.log", job_dir, writer);
}

char *layout_late_log(const char *job_dir, const char *host)
{
    SCOPED(freep) char *writer = xasprintf("%s-late", host);
    return layout_log(job_dir, writer);
}

char *layout_metrics(const char *job_dir, const char *host)
{
    return xasprintf("%s/" LAYOUT_LOGS "/%s.metrics", job_dir, host);
}

const char *layout_scratch(const char *setting)
{
    const char *const choices[] = {setting, scheduler_scratch(), getenv("TMPDIR"), "/tmp"};
    const char *const *root = choices;
    while (str_empty(*root)) {
        root++;
    }
    return *root;
}

char *layout_node_cache(const char *scratch)
{
    return xasprintf("%s/spotter.inputs.%u", scratch, geteuid());
}
