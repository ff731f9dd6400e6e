#include "server/server.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "db/db.h"
#include "host/attempt/accelerators.h"
#include "job/record/job.h"
#include "server/core/access_keys.h"
#include "server/core/service.h"
#include "server/listener.h"
#include "server/monitoring/prometheus.h"
#include "server/pipelines/executions.h"
#include "server/sagemaker/job_environment.h"
#include "server/serving/endpoints.h"
#include "server/steward.h"
#include "server/web/web.h"
#include "store/store.h"
#include "sys/lock.h"
#include "sys/loop.h"
#include "sys/proc.h"

/* The first keeps a second server out. The second is held only while the address in it is true. */
#define LOCK_FILE "server.lock"
#define ADDRESS_FILE "server.json"

enum { FIND_TIMEOUT_MS = 5000, FIND_POLL_MS = 20, WANTED_DESCRIPTORS = 8192 };

void server_config_done(struct server_config *config)
{
    aws_credentials_done(&config->key);
    free(config->endpoint);
    free(config->store_root);
    free(config->web_secret);
    strv_done(&config->web_hosts);
    strv_done(&config->allowed);
    strv_done(&config->passed);
    strv_done(&config->image_map);
    json_decref(config->settings);
    backend_settings_done(&config->cluster);
}

static bool claim_home(int *ret_lock, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    return home_path(LOCK_FILE, &path, err) &&
           (lock_take(path, ret_lock, err) ||
            (err->kind == ERROR_CONFLICT &&
             error_set(err, ERROR_CONFLICT,
                       "a server is already running for this SPOTTER_HOME; 'spotter env' shows "
                       "where")));
}

static bool publish(const struct server_config *config, int *ret_lock, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED_JSON json_t *json =
        json_pack("{ss ss*}", "Endpoint", config->endpoint, "S3Endpoint", config->s3_endpoint);
    return home_path(ADDRESS_FILE, &path, err) && json_write(path, json, 0600, err) &&
           lock_take(path, ret_lock, err);
}

bool server_find(char **ret_endpoint, char **ret_s3_endpoint, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED_JSON json_t *json = NULL;
    if (!home_path(ADDRESS_FILE, &path, err)) {
        return false;
    }
    for (int waited_ms = 0; !lock_is_held(path); waited_ms += FIND_POLL_MS) {
        if (waited_ms >= FIND_TIMEOUT_MS) {
            return error_set(err, ERROR_NOT_FOUND, "no server is running; start 'spotter serve'");
        }
        clock_sleep_ms(FIND_POLL_MS);
    }
    if (!json_read(path, 64 * KIB, &json, err)) {
        return false;
    }
    *ret_endpoint = xstrdup(json_get_str(json, "Endpoint") ?: "");
    *ret_s3_endpoint = xstrdup(json_get_str(json, "S3Endpoint"));
    return true;
}

/* Sets the variables by which this process's checks, and its jobs' agents, reach the store. */
static bool prepare_store(struct server_config *config, struct error *err)
{
    if (!home_path("store", &config->store_root, err)) {
        return false;
    }
    if (!config->s3_endpoint) {
        SCOPED(freep) char *bucket = path_join(config->store_root, SERVER_DEFAULT_BUCKET);
        setenv(STORE_EMBEDDED_VARIABLE, config->store_root, 1);
        return fs_mkdirs(bucket, 0777, err);
    }
    unsetenv(STORE_EMBEDDED_VARIABLE);
    setenv("AWS_ENDPOINT_URL_S3", config->s3_endpoint, 1);
    return !str_eq(getenv("AWS_SECRET_ACCESS_KEY"), config->key.secret_key) ||
           error_set(err, ERROR_INVALID,
                     "jobs would get the server's own key for %s; start the server with other "
                     "AWS credentials for that store",
                     config->s3_endpoint);
}

static void reap_keepers(void *unused)
{
    (void)unused;
    proc_reap();
}

static void quit(void *loop)
{
    loop_quit(loop);
}

struct ticker {
    struct listener *listener;
    struct loop_source *timer;
};

static void tick(void *arg)
{
    struct ticker *ticker = arg;
    listener_tick(ticker->listener);
    loop_timer_set(ticker->timer, SLOW_CLIENTS_TICK_MS);
}

bool server_run(struct server_config *config, const char *address, struct error *err)
{
    SCOPED(loop_freep) struct loop *loop = NULL;
    SCOPED(fd_close) int home_lock = -1;
    SCOPED(fd_close) int address_lock = -1;
    /* Held open so that SQLite does not fold its log back after every request. */
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(listener_freep) struct listener *listener = NULL;
    if (!loop_new(&loop, err) || !claim_home(&home_lock, err) ||
        !access_keys_load(&config->key, err) || !prepare_store(config, err) ||
        !prometheus_publish_token(config, err) || !listener_open(address, &listener, err)) {
        return false;
    }
    /* Before the listener's threads, which inherit the mask. */
    loop_on_signal(loop, SIGCHLD, reap_keepers, NULL);
    loop_on_signal(loop, SIGTERM, quit, loop);
    loop_on_signal(loop, SIGINT, quit, loop);
    config->endpoint = listener_url(listener);
    if (!publish(config, &address_lock, err) || !db_open(&db, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv gpus = {0};
    accelerators_machine_gpus(&gpus);
    config->gpus = (int)gpus.len;
    config->web_secret = random_hex(WEB_SECRET_BYTES);
    /* Each connection may hold a socket, the database's three files and an object. */
    proc_allow_files(WANTED_DESCRIPTORS);
    if (!listener_start(listener, config, err)) {
        return false;
    }
    log_info("serving on %s; point AWS clients here with: eval \"$(spotter env)\"",
             config->endpoint);
    /* This is the one secret that is meant to be read, and the log would mask it. */
    fprintf(stderr, "spotter: watch jobs in a browser: %s" WEB_ROOT "/#key=%s\n", config->endpoint,
            config->web_secret);
    job_environment_log(config);
    if (!listener_is_loopback(listener)) {
        log_warning("other machines can reach this port, without TLS; whoever has the key can run "
                    "code as this user");
    } else if (backend_settings_chosen(&config->cluster)->remote && !config->s3_endpoint) {
        log_info(
            "scripts that call S3 themselves cannot reach this address from a node; see --listen");
    }
    job_refresh_unended(db); /* this machine may have been restarted */
    SCOPED(steward_freep) struct steward *endpoints = steward_start(config, endpoints_tend);
    SCOPED(steward_freep) struct steward *pipelines = steward_start(config, executions_tend);
    struct ticker ticker = {listener, loop_timer(loop, tick, &ticker)};
    tick(&ticker);
    loop_run(loop);
    log_info("no longer serving; running jobs go on");
    return true;
}
