#include "server/sagemaker/job_environment.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/secrets.h"
#include "base/str.h"
#include "base/vec.h"
#include "job/notify/notifier.h"
#include "spec/spec.h"

/* In a job's environment these are its own key, or the operator's for an external store. */
static bool is_for_the_store(const char *name)
{
    return str_eq(name, "AWS_ACCESS_KEY_ID") || str_eq(name, "AWS_SECRET_ACCESS_KEY") ||
           str_eq(name, "AWS_SESSION_TOKEN") || str_starts(name, "AWS_CONTAINER_");
}

static bool is_withheld(const struct server_config *config, const char *variable)
{
    SCOPED(freep) char *name = xstrndup(variable, strcspn(variable, "="));
    const char *value = str_after(variable + strlen(name), "=");
    if (!value || strv_has(&config->passed, name) || is_for_the_store(name) ||
        str_eq(name, NOTIFIER_VARIABLE)) {
        return false;
    }
    SCOPED(freep) char *masked = secrets_mask_value(NULL, name, value);
    return !str_eq(masked, value) || str_eq(name, "SSH_AUTH_SOCK");
}

void job_environment_withhold(const struct server_config *config, struct strv *env)
{
    struct strv kept = {0};
    VEC_EACH(variable, env) {
        if (!is_withheld(config, *variable)) {
            strv_add(&kept, *variable);
        } else if (json_object_get(config->settings, SETTING_NOTIFY)) {
            strv_addf(&kept, NOTIFIER_PRIVATE_PREFIX "%s", *variable);
        }
    }
    strv_done(env);
    *env = kept;
}

void job_environment_log(const struct server_config *config)
{
    SCOPED(strv_done) struct strv names = {0};
    for (char **variable = environ; *variable; variable++) {
        if (is_withheld(config, *variable)) {
            strv_add_owned(&names, xstrndup(*variable, strcspn(*variable, "=")));
        }
    }
    strv_sort(&names);
    SCOPED(freep) char *list = strv_join(&names, ", ");
    if (names.len > 0) {
        log_info("jobs do not get this server's secrets (%s); '--pass-env NAME' gives them one",
                 list);
    }
}
