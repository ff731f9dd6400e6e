#include "host/handoff/handoff.h"

#include <sys/stat.h>

#include "base/json.h"
#include "base/units.h"

#define HANDOFF_MAX_BYTES (16 * MIB)

bool handoff_write(const char *path, const struct handoff *handoff, struct error *err)
{
    json_t *binds = json_array();
    VEC_EACH(bind, &handoff->view.binds) {
        json_array_append_new(binds, json_pack("{ss ss sb}", "Source", bind->source, "Target",
                                               bind->target, "ReadOnly", bind->read_only));
    }
    SCOPED_JSON json_t *root = json_pack(
        "{so ss* ss* so so ss* ss* ss*}", "Binds", binds, "Scratch", handoff->view.scratch,
        "Hostname", handoff->view.hostname, "Command", json_from_strings(handoff->command.items),
        "Arguments", json_from_strings(handoff->arguments.items), "PythonEnv", handoff->python_env,
        "PythonCache", handoff->python_cache, "Report", handoff->report_path);
    json_object_set_new(root, "Isolated", json_boolean(handoff->view.isolated));
    return json_write(path, root, 0644, err);
}

bool handoff_read(const char *path, struct handoff *ret_handoff, struct error *err)
{
    SCOPED_JSON json_t *root = NULL;
    if (!json_read(path, HANDOFF_MAX_BYTES, &root, err)) {
        return false;
    }
    struct handoff handoff = {
        .view.scratch = xstrdup(json_get_str(root, "Scratch")),
        .view.hostname = xstrdup(json_get_str(root, "Hostname")),
        .view.isolated = json_get_bool(root, "Isolated"),
        .python_env = xstrdup(json_get_str(root, "PythonEnv")),
        .python_cache = xstrdup(json_get_str(root, "PythonCache")),
        .report_path = xstrdup(json_get_str(root, "Report")),
    };
    size_t i;
    json_t *bind;
    json_array_foreach(json_object_get(root, "Binds"), i, bind) {
        namespace_view_bind(&handoff.view, json_get_str(bind, "Source") ?: "",
                            json_get_str(bind, "Target") ?: "", json_get_bool(bind, "ReadOnly"));
    }
    json_to_strings(json_object_get(root, "Command"), &handoff.command);
    json_to_strings(json_object_get(root, "Arguments"), &handoff.arguments);
    *ret_handoff = handoff;
    return true;
}

void handoff_done(struct handoff *handoff)
{
    namespace_view_done(&handoff->view);
    strv_done(&handoff->command);
    strv_done(&handoff->arguments);
    free(handoff->python_env);
    free(handoff->python_cache);
    free(handoff->report_path);
    *handoff = (struct handoff){0};
}

bool handoff_report_write(const char *path, const struct handoff_report *report, struct error *err)
{
    json_t *cut = json_array();
    VEC_EACH(file, &report->cut) {
        json_array_append_new(cut, json_pack("{sI sI}", "Device", (json_int_t)file->device, "Inode",
                                             (json_int_t)file->inode));
    }
    SCOPED_JSON json_t *root =
        json_pack("{sb si si so}", "ScriptStarted", report->script_started, "ExitCode",
                  report->status.code, "Signal", report->status.signal, "Cut", cut);
    json_set_str(root, "Failure", report->failure);
    json_object_set_new(root, "Stopped", json_boolean(report->stopped));
    return json_write(path, root, 0644, err);
}

bool handoff_report_read(const char *path, struct handoff_report *ret_report, struct error *err)
{
    /* A container can write to the report's folder. */
    struct stat st;
    if (lstat(path, &st) == 0 && !S_ISREG(st.st_mode)) {
        return error_set(err, ERROR_INVALID, "%s is not a regular file", path);
    }
    SCOPED_JSON json_t *root = NULL;
    if (!json_read(path, HANDOFF_MAX_BYTES, &root, err)) {
        return false;
    }
    struct handoff_report report = {
        .script_started = json_get_bool(root, "ScriptStarted"),
        .stopped = json_get_bool(root, "Stopped"),
        .status = {(int)json_get_int(root, "ExitCode", 1), (int)json_get_int(root, "Signal", 0)},
        .failure = xstrdup(json_get_str(root, "Failure")),
    };
    size_t i;
    json_t *file;
    json_array_foreach(json_object_get(root, "Cut"), i, file) {
        VEC_PUSH(&report.cut, (struct file_id){(uint64_t)json_get_int(file, "Device", 0),
                                               (uint64_t)json_get_int(file, "Inode", 0)});
    }
    *ret_report = report;
    return true;
}

void handoff_report_done(struct handoff_report *report)
{
    free(report->failure);
    free(report->cut.items);
    *report = (struct handoff_report){0};
}
