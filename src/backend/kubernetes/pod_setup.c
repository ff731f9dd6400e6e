#include "backend/kubernetes/pod_setup.h"

#include <string.h>
#include <unistd.h>

#include "backend/core/backend_cluster.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/fs.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/accelerators.h"
#include "http/tls.h"
#include "spec/layout.h"

#define ORDERS_MAX_BYTES (4 * MIB)

/* Kubernetes starts a container that has failed again, and the relay reads why it did. */
#define FETCH_TIMEOUT_MS (20 * SECOND_MS)

static char *take_variable(const char *name)
{
    char *value = xstrdup(getenv(name) ?: "");
    unsetenv(name);
    return value;
}

static bool has_account(void)
{
    SCOPED(buf_done) struct buf accounts = {0};
    SCOPED(freep) char *id = xasprintf(":x:%u:", geteuid());
    struct error absent;
    return fs_read("/etc/passwd", 16 * MIB, &accounts, &absent) && strstr(buf_str(&accounts), id);
}

/* A numeric user often has no name, which PyTorch asks for, and no home for caches. */
static bool give_identity(struct error *err)
{
    if (!has_account()) {
        setenv("USER", "spotter", false);
    }
    if (access(getenv("HOME") ?: "", W_OK) == 0) {
        return true;
    }
    setenv("HOME", POD_USER_HOME, true);
    return fs_mkdirs(POD_USER_HOME, 0700, err);
}

static void set_variables(const struct pod_setup *setup)
{
    const char *name;
    const json_t *value;
    json_object_foreach(json_object_get(setup->orders, POD_ORDERS_VARIABLES), name, value) {
        setenv(name, json_string_value(value) ?: "", true);
    }
    own_secrets_learn_words(environ);
    setenv("SPOTTER_HOME", POD_HOME, true);
    if (!tls_ca_file() && fs_exists(POD_SECRET "/" POD_CERTIFICATES)) {
        setenv("SSL_CERT_FILE", POD_SECRET "/" POD_CERTIFICATES, true);
    }
    /* The device plugin has left only this pod's GPUs in sight. */
    if (setup->spec->groups.items[0].gpus > 0) {
        SCOPED(strv_done) struct strv gpus = {0};
        accelerators_machine_gpus(&gpus);
        accelerators_hand_down(&gpus);
    }
}

bool pod_setup_read(struct pod_setup *setup, struct error *err)
{
    if (!json_read(POD_SECRET "/" POD_ORDERS, ORDERS_MAX_BYTES, &setup->orders, err)) {
        return false;
    }
    if (json_get_int(setup->orders, "Version", 0) > POD_ORDERS_VERSION) {
        return error_set(err, ERROR_INVALID, "the job was made by a newer Spotter than the pod's");
    }
    if (!spec_from_json(json_object_get(setup->orders, KEEPER_ORDERS_SPEC), &setup->spec, err)) {
        return false;
    }
    spec_learn_own_secrets(setup->spec);
    int64_t index;
    if (!str_to_int(getenv(POD_INDEX_VARIABLE) ?: "", 0, (int64_t)setup->spec->hosts.len - 1,
                    &index)) {
        return error_set(err, ERROR_INVALID, POD_INDEX_VARIABLE " names none of the job's hosts");
    }
    SCOPED(freep) char *name = take_variable(POD_NAME_VARIABLE);
    SCOPED(freep) char *address = take_variable(POD_ADDRESS_VARIABLE);
    if (setup->spec->hosts.len > 1 && strchr(address, ':')) {
        return error_set(err, ERROR_INVALID, "several hosts need IPv4, but the pod has %s",
                         address);
    }
    json_set_str(setup->orders, KEEPER_ORDERS_NODE, name);
    json_set_str(setup->orders, KEEPER_ORDERS_ADDRESS, address);
    json_set_str(setup->orders, KEEPER_ORDERS_LAST_WORD, POD_LAST_WORD);
    setup->host = (size_t)index;
    setup->node = take_variable(POD_NODE_VARIABLE);
    setup->job_dir = xasprintf(POD_HOME "/jobs/%s", setup->spec->name);
    set_variables(setup);
    SCOPED(freep) char *uri = job_stream_uri(setup->spec);
    return give_identity(err) && store_open(uri, &setup->store, err);
}

bool pod_setup_fetch(const struct pod_setup *setup, struct error *err)
{
    SCOPED(freep) char *logs = path_join(setup->job_dir, LAYOUT_LOGS);
    SCOPED(freep) char *path = path_join(setup->job_dir, LAYOUT_SPEC);
    struct progress progress;
    progress_init(&progress, MIN(setup->spec->upload_timeout_ms, FETCH_TIMEOUT_MS));
    return fs_mkdirs(logs, 0700, err) &&
           json_write(path, json_object_get(setup->orders, KEEPER_ORDERS_SPEC), 0600, err) &&
           (!setup->spec->source_dir ||
            job_stream_fetch_source(setup->store, setup->job_dir, &progress, err));
}
