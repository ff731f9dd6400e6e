#include "backend/kubernetes/kubectl.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/kubernetes/kube_options.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "spec/request.h"
#include "sys/proc.h"

/* Of the settings: the variables by which kubectl, its configuration and its plugins are found. */
#define VARIABLES_SETTING "KubeVariables"

#define COMMAND_TIMEOUT_MS (30 * SECOND_MS)
#define OUTPUT_MAX_BYTES (256 * MIB)

static void build(const json_t *settings, char *const *words, struct strv *argv, struct strv *env)
{
    strv_extend(env, environ);
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(settings, VARIABLES_SETTING), name, value) {
        strv_setenv(env, name, json_string_value(value));
    }
    /* That may be a store or Spotter's server, at which EKS's plugin would try to sign in. */
    strv_setenv(env, "AWS_ENDPOINT_URL", NULL);
    strv_add(argv, KUBECTL);
    static const char *const keys[] = {"context", "namespace"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (kube_option(settings, keys[i])) {
            strv_addf(argv, "--%s=%s", keys[i], kube_option(settings, keys[i]));
        }
    }
    strv_extend(argv, words);
}

static enum error_kind kind_of(const char *message)
{
    static const struct {
        const char *sign;
        enum error_kind kind;
    } signs[] = {
        {"is forbidden: User ", ERROR_DENIED}, {"(Unauthorized)", ERROR_DENIED},
        {"must be logged in", ERROR_DENIED},   {"(Forbidden)", ERROR_INVALID},
        {"(NotFound)", ERROR_INVALID},         {"(BadRequest)", ERROR_INVALID},
        {" is invalid", ERROR_INVALID},        {"denied the request", ERROR_INVALID},
        {"(AlreadyExists)", ERROR_CONFLICT},
    };
    for (size_t i = 0; i < ARRAY_LEN(signs); i++) {
        if (strstr(message, signs[i].sign)) {
            return signs[i].kind;
        }
    }
    return ERROR_TRANSIENT;
}

/* Its logger's lines begin like "E0104 13:54:07", and only repeat what follows. */
static bool refuse(const struct proc_capture *child, struct error *err)
{
    SCOPED(strv_done) struct strv lines = {0};
    SCOPED(strv_done) struct strv said = {0};
    strv_split(&lines, buf_str(&child->errors), "\n");
    bool has_conflict = false;
    VEC_EACH(line, &lines) {
        if (kind_of(*line) == ERROR_CONFLICT) {
            has_conflict = true;
        } else if (strspn(*line + 1, "0123456789") != 4 && !str_starts(*line, "Warning: ")) {
            strv_add(&said, str_after(*line, "error: ") ?: *line);
        }
    }
    SCOPED(freep)
    char *message = said.len > 0 ? strv_join(&said, "; ") : proc_status_text(child->status);
    return error_set(err, has_conflict && said.len == 0 ? ERROR_CONFLICT : kind_of(message),
                     KUBECTL ": %s", message);
}

/* The input may hold secrets, so it is in no file and on no command line. */
static bool open_input(const json_t *input, int *ret_fd, struct error *err)
{
    SCOPED(freep) char *text = input ? json_compact(input) : xstrdup("");
    *ret_fd = memfd_create("objects", MFD_CLOEXEC);
    return *ret_fd < 0 ? error_errno(err, errno, "pass the job to " KUBECTL)
                       : fd_pwrite_all(*ret_fd, text, strlen(text), 0, err);
}

bool kubectl_run(const json_t *settings, char *const *words, const json_t *input, char **ret_output,
                 struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(fd_close) int fd = -1;
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    build(settings, words, &argv, &env);
    if (!open_input(input, &fd, err) ||
        !proc_capture(&(struct proc_options){argv.items, .env = env.items, .fds = &fd, 1},
                      COMMAND_TIMEOUT_MS, OUTPUT_MAX_BYTES, &child, err)) {
        return false;
    }
    if (child.status.code != 0) {
        return refuse(&child, err);
    }
    if (ret_output) {
        *ret_output = buf_take(&child.out);
    }
    return true;
}

bool kubectl_json(const json_t *settings, char *const *words, const json_t *input,
                  json_t **ret_answer, struct error *err)
{
    SCOPED(freep) char *output = NULL;
    return kubectl_run(settings, words, input, &output, err) &&
           (json_parse(output, strlen(output ?: ""), ret_answer, err) ||
            error_wrap(err, "read the answer of " KUBECTL));
}

bool kubectl_replace(const json_t *settings, char *const *words, struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    SCOPED(strv_done) struct strv env = {0};
    build(settings, words, &argv, &env);
    return proc_replace(argv.items, env.items, err);
}

static void record_variables(json_t *settings)
{
    SCOPED(strv_done) struct strv files = {0};
    strv_split(&files, getenv("KUBECONFIG") ?: "", ":");
    VEC_EACH(file, &files) {
        free(TAKE_AND_SET(*file, path_absolute(*file)));
    }
    SCOPED(freep) char *list = strv_join(&files, ":");
    json_object_set_new(settings, VARIABLES_SETTING,
                        json_pack("{so? so}", "KUBECONFIG", *list ? json_text(list) : NULL, "PATH",
                                  json_text(getenv("PATH") ?: "")));
}

bool kubectl_pin(json_t *settings, struct error *err)
{
    record_variables(settings);
    SCOPED_JSON json_t *config = NULL;
    if (!kubectl_json(settings, (char *[]){"config", "view", "--minify", "--output=json", NULL},
                      NULL, &config, err)) {
        /* Inside a pod, kubectl needs no configuration. */
        err->kind = ERROR_INVALID;
        return (getenv("KUBERNETES_SERVICE_HOST") && !kube_option(settings, "context")) ||
               error_hint(err, "choose a cluster with KUBECONFIG, or with --kube context=NAME");
    }
    const json_t *context = json_array_get(json_object_get(config, "contexts"), 0);
    const char *const found[][2] = {
        {"context", json_get_str(context, "name")},
        {"namespace", request_get_str(context, "context.namespace") ?: "default"},
    };
    for (size_t i = 0; i < ARRAY_LEN(found); i++) {
        if (found[i][1] && !kube_option(settings, found[i][0])) {
            json_array_append_new(json_object_get(settings, KUBE_OPTIONS_SETTING),
                                  json_sprintf("%s=%s", found[i][0], found[i][1]));
        }
    }
    return true;
}
