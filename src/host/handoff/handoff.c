#include "host/handoff/handoff.h"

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
        "{so ss* ss* so so ss* ss*}", "Binds", binds, "Scratch", handoff->view.scratch, "Hostname",
        handoff->view.hostname, "Command", json_from_strings(handoff->command.items), "Arguments",
        json_from_strings(handoff->arguments.items), "PythonEnv", handoff->python_env,
        "PythonCache", handoff->python_cache);
    json_object_set_new(root, "Isolated", json_boolean(handoff->view.isolated));
    json_object_set_new(root, "Bare", json_boolean(handoff->is_bare));
    json_object_set_new(root, "ServesModel", json_boolean(handoff->serves_model));
    json_set_str(root, "PythonKept", handoff->python_kept);
    json_set_str(root, "Mounts", handoff->mounts);
    json_set_str(root, "SourceDir", handoff->source_dir);
    json_set_str(root, "ProjectDir", handoff->project_dir);
    json_set_str(root, "ProjectCopy", handoff->project_copy);
    json_set_str(root, "UvProject", handoff->uv_project);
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
        .is_bare = json_get_bool(root, "Bare"),
        .serves_model = json_get_bool(root, "ServesModel"),
        .mounts = xstrdup(json_get_str(root, "Mounts")),
        .python_env = xstrdup(json_get_str(root, "PythonEnv")),
        .python_cache = xstrdup(json_get_str(root, "PythonCache")),
        .python_kept = xstrdup(json_get_str(root, "PythonKept")),
        .source_dir = xstrdup(json_get_str(root, "SourceDir")),
        .project_dir = xstrdup(json_get_str(root, "ProjectDir")),
        .project_copy = xstrdup(json_get_str(root, "ProjectCopy")),
        .uv_project = xstrdup(json_get_str(root, "UvProject")),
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
    free(handoff->mounts);
    free(handoff->python_env);
    free(handoff->python_cache);
    free(handoff->python_kept);
    free(handoff->source_dir);
    free(handoff->project_dir);
    free(handoff->project_copy);
    free(handoff->uv_project);
    *handoff = (struct handoff){0};
}
