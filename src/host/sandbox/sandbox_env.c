#include "host/sandbox/sandbox_env.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "contract/variables.h"
#include "host/attempt/resource_config.h"
#include "host/attempt/smdebug.h"
#include "spec/layout.h"
#include "spec/ports.h"

static bool is_inherited(const char *name, const struct spec *spec)
{
    bool for_aws = str_starts(name, "AWS_") || str_starts(name, "S3_ENDPOINT");
    if (for_aws && spec->isolated) {
        return str_ends(name, "_REGION");
    }
    if (spec->needs_engine) {
        /* The files that these name are not in the container. */
        return for_aws && !str_ends(name, "_FILE") && !str_ends(name, "_PROFILE") &&
               !str_eq(name, "AWS_CA_BUNDLE");
    }
    /* Run from inside another job, that job's channels and parameters must not show through. */
    return !str_starts(name, "SM_CHANNEL_") && !str_starts(name, "SM_HP_") &&
           (spec->is_in_place || !str_eq(name, "SAGEMAKER_PROGRAM"));
}

/* For the launchers of our own `train`. A command of the job's own does its own launching. */
static void add_launch_settings(struct strv *env, const struct attempt *attempt)
{
    const struct spec *spec = attempt->spec;
    const struct roster *roster = &attempt->roster;
    bool ours = roster->secret && spec->command.len == 0;
    SCOPED(freep) char *port = xasprintf("%d", roster->base_port);
    SCOPED(freep) char *timeout = xasprintf("%" PRId64 "ms", spec->start_timeout_ms);
    strv_setenv(env, PORTS_VARIABLE, ours ? port : NULL);
    strv_setenv(env, ROSTER_SECRET_VARIABLE, ours ? roster->secret : NULL);
    strv_setenv(env, "SPOTTER_START_TIMEOUT", timeout);
    /* On one host SDK v3 names no port, and an older torchrun then takes 29500. */
    if (spec->hosts.len == 1 && roster->base_port && spec_sdk_drivers(spec)) {
        SCOPED(freep) char *own = xasprintf("%d", ports_get(roster->base_port, PORT_RENDEZVOUS, 0));
        variables_set_default(env, "PET_MASTER_PORT", own);
    }
    /* Scripts that start their own process group rely on what the image's module would set. */
    if (!spec->needs_engine && spec->hosts.len > 1 && spec->command.len == 0) {
        variables_set_default(env, "SAGEMAKER_TRAINING_MODULE",
                              config_module_of_image(spec->asked_image));
    }
}

/* No shell could put the hosts into the user's command, so torchrun and torch.distributed get them
 * as variables. The port is the job's own, so jobs on one machine do not collide. */
static void add_rendezvous(struct strv *env, const struct attempt *attempt)
{
    const char *address = resource_config_address(attempt, 0);
    SCOPED(freep)
    char *port = xasprintf("%d", ports_get(attempt->roster.base_port, PORT_RENDEZVOUS, 0));
    SCOPED(freep) char *count = xasprintf("%zu", attempt->spec->hosts.len);
    SCOPED(freep) char *rank = xasprintf("%zu", attempt->host_index);
    variables_set_default(env, "PET_MASTER_PORT", port);
    if (attempt->spec->hosts.len > 1) {
        variables_set_default(env, "PET_MASTER_ADDR", address);
        variables_set_default(env, "PET_NNODES", count);
        variables_set_default(env, "PET_NODE_RANK", rank);
        variables_set_default(env, "MASTER_ADDR", address);
        variables_set_default(env, "MASTER_PORT", port);
    }
}

void sandbox_env_variables(struct strv *env, const struct attempt *attempt, bool own_view)
{
    const struct spec *spec = attempt->spec;
    for (char **item = environ; *item; item++) {
        SCOPED(freep) char *name = xstrndup(*item, strcspn(*item, "="));
        if (strchr(*item, '=') && is_inherited(name, spec)) {
            strv_add(env, *item);
        }
    }
    spec_restore_python(spec, env);
    /* Under any other name, the SDK's bootstrap runs `sudo chmod -R 777` on /tmp and /opt/ml. */
    if (spec_is_remote_function(spec)) {
        strv_setenv(env, "LOGNAME", "root");
    }
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)spec->environment, name, value) {
        strv_setenv(env, name, json_string_value(value));
    }
    json_object_foreach(json_object_get(spec->settings, SETTING_VERSION_VARIABLES), name, value) {
        variables_set_default(env, name, json_string_value(value));
    }
    SCOPED(freep) char *arn = spec_arn(spec);
    SCOPED(freep) char *number = xasprintf("%d", attempt->number);
    SCOPED(freep) char *grace = xasprintf("%" PRId64 "ms", spec->stop_grace_ms);
    SCOPED(freep) char *for_name = xasprintf("%s_NAME", spec->kind->variable);
    SCOPED(freep) char *for_arn = xasprintf("%s_ARN", spec->kind->variable);
    strv_setenv(env, for_name, spec->name);
    strv_setenv(env, for_arn, arn);
    strv_setenv(env, "SPOTTER_ATTEMPT", number);
    strv_setenv(env, "SPOTTER_STOP_GRACE", grace);
    add_launch_settings(env, attempt);
    if (spec->is_own_command) {
        add_rendezvous(env, attempt);
    }
    strv_setenv(env, "SAGEMAKER_BASE_DIR", own_view ? NULL : attempt->ml);
    strv_setenv(env, "SPOTTER_CHECKPOINT_DIR",
                own_view ? spec->checkpoints.path : attempt->checkpoints.dir);
    strv_setenv(env, "SPOTTER_TENSORBOARD_DIR",
                own_view ? spec->tensorboard.path : attempt->tensorboard.dir);
    if (!own_view) {
        smdebug_add_variables(env, attempt);
    }
}

struct handoff sandbox_env_handoff(const struct attempt *attempt)
{
    struct handoff handoff = {.is_bare = attempt->spec->kind->request_file != NULL,
                              .serves_model = attempt->spec->kind->runs_model};
    strv_extend(&handoff.command, attempt->spec->command.items);
    strv_extend(&handoff.arguments, attempt->spec->arguments.items);
    const char *source = attempt->spec->source_dir;
    handoff.source_dir = source ? fs_resolve(source) : NULL;
    handoff.project_dir = xstrdup(json_get_str(attempt->spec->settings, SETTING_PROJECT_DIR));
    handoff.project_copy = path_join(attempt->job_dir, LAYOUT_PROJECT);
    const char *member = json_get_str(attempt->spec->settings, SETTING_UV_PROJECT);
    handoff.uv_project = member ? path_join(handoff.project_copy, member) : NULL;
    return handoff;
}
