#include "server/web/web_store.h"

#include "base/str.h"
#include "job/record/own_store.h"
#include "server/core/access_keys.h"
#include "store/store.h"

void web_store_environment(const struct server_config *config, const struct spec *spec,
                           struct strv *out)
{
    own_store_environment(spec, out);
    /* Only the embedded store knows a job's own key, wherever the server listened at the time. */
    if (json_get_str(spec->settings, ACCESS_KEYS_SETTING)) {
        strv_setenv(out, STORE_EMBEDDED_VARIABLE, config->store_root);
    }
}

bool web_store_explain(const struct strv *env, const char *uri, struct error *err)
{
    if (!str_starts(uri, "s3://") || strv_getenv(env, STORE_EMBEDDED_VARIABLE)) {
        return false;
    }
    SCOPED(freep) char *store = own_store_name(env);
    if (!store) {
        return error_wrap(err, "The AWS settings that this job ran with no longer work");
    }
    if (err->kind == ERROR_DENIED) {
        return error_wrap(err,
                          "This job's store (%s) does not let the server in. A job's keys are not "
                          "kept, so start 'spotter serve' where it has them too",
                          store);
    }
    return error_wrap(err, "This job's store (%s) cannot be %s", store,
                      err->kind == ERROR_TRANSIENT ? "reached" : "read");
}
