/* Alone, `train` watches its script for stalls and finds a failure's cause. Under an agent the
 * agent does both, from outside. */
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/train/train_internal.h"
#include "observe/failure/diagnoser.h"

static void add_folder(struct strv *pairs, const char *path)
{
    if (!str_empty(path) && !strv_has(pairs, path)) {
        strv_add(pairs, path);
        strv_add(pairs, path);
    }
}

static void list_folders(const struct train *train, struct strv *pairs)
{
    static const char *const names[] = {"model", "output", "checkpoints"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        SCOPED(freep) char *path = path_join(train->base, names[i]);
        add_folder(pairs, path);
    }
    SCOPED(freep) char *synced = train_service_checkpoint_dir(train);
    add_folder(pairs, synced);
    add_folder(pairs, strv_getenv(&train->env, "SPOTTER_CHECKPOINT_DIR"));
}

/* SageMaker wants a reason for every exit code but 0, also after a stop. */
static char *describe_stop(const struct train *train)
{
    const struct script_report *report = &train->end.report;
    const char *program = train->config.entry_point;
    if (report->killed) {
        return xasprintf(DIAGNOSER_PREFIX
                         "%s was killed, as it had not ended %s after the request to stop",
                         program, units_time(train->grace_ms).text);
    }
    SCOPED(freep) char *how = proc_status_text(report->status);
    return xasprintf(DIAGNOSER_PREFIX "%s %s%s, after the request to stop", program,
                     report->status.signal ? "was " : "", how);
}

static bool holds_line(const char *path, const char *line)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error absent;
    return fs_read(path, strlen(line) + 1, &text, &absent) &&
           str_eq(str_after(buf_str(&text), line), "\n");
}

bool train_run_watched(struct train *train, struct script_run_options options, struct error *err)
{
    const struct config *config = &train->config;
    SCOPED(strv_done) struct strv names = {0};
    VEC_EACH(item, &config->hyperparameters->items) {
        strv_add(&names, (*item)->key);
    }
    SCOPED(strv_done) struct strv folders = {0};
    list_folders(train, &folders);
    SCOPED(freep) char *failure_path = path_join(train->base, "output/failure");
    const struct watchdog_options watching = {
        .policy = train->stall,
        .program = config->entry_point,
        .host = config->hosts->items.len > 1 ? config->current_host : NULL,
        .peers = train->peers,
        .code_dirs = (char *[]){config->code_dir, NULL},
        .hyperparameters = names.items,
        .folders = folders.items,
        .failure_path = failure_path,
    };
    options.watchdog = &watching;
    if (!runner_script(train->runner, &options, &train->end, &train->diagnosis, err)) {
        return false;
    }
    struct script_report *report = &train->end.report;
    report->status.code = script_end_judge(&train->end).exit_code;
    report->failure = xstrdup(json_get_str(train->diagnosis, "Reason"));
    if (report->status.code != 0 && !report->failure) {
        report->failure = describe_stop(train);
    }
    train->failure_is_ours =
        !fs_exists(failure_path) || holds_line(failure_path, report->failure ?: "");
    return true;
}
