#include "host/sandbox/container_command.h"

#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "contract/config.h"

/* Both engines read --mount and --gpus as a line of CSV. */
static void add_field(struct buf *line, const char *key, const char *value)
{
    buf_printf(line, "\"%s=", key);
    for (; *value; value++) {
        buf_add(line, *value == '"' ? "\"\"" : value, *value == '"' ? 2 : 1);
    }
    buf_add_char(line, '"');
}

static void add_mount(struct strv *argv, const struct namespace_bind *bind)
{
    struct buf option = {0};
    buf_add_str(&option, "--mount=type=bind,");
    add_field(&option, "source", bind->source);
    buf_add_char(&option, ',');
    add_field(&option, "target", bind->target);
    buf_add_str(&option, bind->read_only ? ",readonly" : "");
    strv_add_owned(argv, buf_take(&option));
}

/* Podman before 5.0 accepts --gpus and ignores it, so it is given CDI names. */
static void add_gpus(struct strv *argv, const struct container_settings *settings)
{
    SCOPED(strv_done) struct strv gpus = {0};
    strv_extend(&gpus, settings->gpus);
    if (settings->podman) {
        VEC_EACH(gpu, &gpus) {
            strv_addf(argv, "--device=nvidia.com/gpu=%s", *gpu);
        }
    } else if (gpus.len > 0) {
        SCOPED(freep) char *list = strv_join(&gpus, ",");
        strv_addf(argv, "--gpus=\"device=%s\"", list);
    }
}

static void add_network(struct strv *argv, const struct container_settings *settings)
{
    const struct namespace_view *view = settings->view;
    strv_addf(argv, "--network=%s", settings->network ?: view->isolated ? "none" : "host");
    if (settings->network) {
        strv_addf(argv, "--network-alias=%s", view->hostname);
        /* sshd needs these. Docker grants them unasked, and Podman does not. */
        strv_split(argv, "--cap-add=SYS_CHROOT --cap-add=AUDIT_WRITE", " ");
        return;
    }
    for (char *const *host = settings->hosts; host && *host; host++) {
        strv_addf(argv, "--add-host=%s", *host);
    }
}

void container_command_add(struct strv *argv, const struct container_settings *settings)
{
    static char *const always[] = {
        "--pull=never",
        "--init=false",
        "--stop-signal=SIGTERM",
        "--pids-limit=-1",              /* Podman's 2,048 is too few for data loaders' threads */
        "--security-opt=label=disable", /* else SELinux would need the user's data relabelled */
        "--env=LD_PRELOAD=",            /* the image's is not made for our first process */
        NULL,
    };
    const struct namespace_view *view = settings->view;
    strv_addf(argv, "--name=%s", settings->name);
    strv_extend(argv, always);
    add_network(argv, settings);
    if (view->hostname) {
        strv_addf(argv, "--hostname=%s", view->hostname);
    }
    if (settings->user) {
        strv_addf(argv, "--user=%s", settings->user);
    }
    if (settings->shm_bytes > 0) {
        strv_addf(argv, "--shm-size=%" PRId64, settings->shm_bytes);
    }
    /* A remapped container may not have the host's network, nor write to the job's folders. */
    if (settings->remaps_users) {
        strv_add(argv, "--userns=host");
    }
    add_gpus(argv, settings);
    if (settings->infiniband) {
        strv_add(argv, "--device=" CONTAINER_INFINIBAND);
        strv_addf(argv, "--ulimit=memlock=%" PRId64 ":%" PRId64, settings->locked_bytes,
                  settings->locked_bytes);
    }
    VEC_EACH(bind, &view->binds) {
        add_mount(argv, bind);
    }
    strv_addf(argv, "--entrypoint=%s", settings->command[0]);
    strv_add(argv, settings->image);
    strv_extend(argv, settings->command + 1);
}

static bool names_train(const struct strv *words)
{
    VEC_EACH(word, words) {
        if (str_eq(path_base(*word), "train")) {
            return true;
        }
    }
    return false;
}

/* The toolkit has these launchers listen on the same port on every host, which the hosts of one
 * machine cannot. */
static bool toolkit_would_collide(const struct spec *spec)
{
    static const char *const switches[] = {
        "sagemaker_mpi_enabled",
        "sagemaker_pytorch_ddp_enabled",
        "sagemaker_distributed_dataparallel_enabled",
        "sagemaker_parameter_server_enabled",
        "sagemaker_multi_worker_mirrored_strategy_enabled",
    };
    for (size_t i = 0; i < ARRAY_LEN(switches) && spec->hosts.len > 1; i++) {
        SCOPED(freep) char *value = spec_hyperparameter(spec, switches[i]);
        if (config_is_on(value)) {
            return true;
        }
    }
    return false;
}

enum container_serves container_command_inside(const struct spec *spec, const json_t *image,
                                               struct strv *command)
{
    json_to_strings(json_object_get(image, "Entrypoint"), command);
    bool is_train = names_train(command);
    bool has_script = spec->program || container_image_variable(image, "SAGEMAKER_PROGRAM");
    bool overridden = spec->has_image_arguments;
    if (spec->kind->runs_model) {
        strv_add(command, "serve");
        return CONTAINER_SERVES_NEVER;
    }
    if (spec->kind->request_file) {
        strv_extend(command, spec->arguments.items);
        json_to_strings(overridden ? NULL : json_object_get(image, "Cmd"), command);
        return spec->command.len > 0 || command->len == 0 ? CONTAINER_SERVES_ALWAYS
                                                          : CONTAINER_SERVES_NEVER;
    }
    strv_extend(command,
                spec->arguments.len > 0 ? spec->arguments.items : (char *[]){"train", NULL});
    /* No other `train` can pass raw arguments to a script. */
    bool needs_ours = spec->arguments.len > 0 || toolkit_would_collide(spec);
    if (spec->command.len > 0 || (has_script && !overridden && needs_ours)) {
        return CONTAINER_SERVES_ALWAYS;
    }
    return has_script && !overridden && !is_train ? CONTAINER_SERVES_IF_NEEDED
                                                  : CONTAINER_SERVES_NEVER;
}

const char *container_image_variable(const json_t *image, const char *name)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(image, "Env"), i, item) {
        const char *rest = str_after(json_string_value(item) ?: "", name);
        if (rest && *rest == '=') {
            return rest + 1;
        }
    }
    return NULL;
}

bool container_image_runs_as_root(const json_t *image)
{
    const char *given = json_get_str(image, "User") ?: "";
    SCOPED(freep) char *user = xstrndup(given, strcspn(given, ":"));
    return !*user || str_eq(user, "0") || str_eq(user, "root");
}
