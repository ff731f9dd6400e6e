#include "host/serving/serving.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/units.h"
#include "host/handoff/portable_binary.h"
#include "host/serving/transform.h"
#include "spec/model.h"
#include "spec/spec.h"

#define CONFIG_DIR SPEC_BASE_DIR "/config"
#define OUTPUT_DIR SPEC_BASE_DIR "/output"
#define STAND_IN CONFIG_DIR "/spotter_stand_in.py"

#define PING_EVERY_MS (10 * SECOND_MS)
/* Twice the time of a call, behind which a server with one thread leaves a ping waiting. */
#define UNHEALTHY_MS (2 * MINUTE_MS)

enum { STARTUP_S = 240, POLL_MS = 100, DYING_MS = 1000 };

static atomic_bool is_stopped;

static void note_stop(int signal)
{
    (void)signal;
    is_stopped = true;
}

bool serving_add_stand_in(const char *python, struct strv *command, struct strv *env,
                          struct error *err)
{
    portable_binary_add_self(command);
    strv_extend(command, (char *[]){"_model", (char *)python, STAND_IN, NULL});
    strv_setenv(env, MODEL_SERVER_SOCKET_VARIABLE, OUTPUT_DIR "/model");
    return fs_write(STAND_IN, serving_stand_in_source, strlen(serving_stand_in_source), 0644, err);
}

static bool keep_door_open(struct model_server *server, struct error *err)
{
    if (!model_server_open_door(OUTPUT_DIR, MODEL_DOOR, err)) {
        return false;
    }
    log_info("the model is ready");
    for (int64_t ping_at_ms = clock_now_ms() + PING_EVERY_MS; !is_stopped;) {
        clock_sleep_ms(POLL_MS);
        if (!model_server_check(server, 0, err)) {
            return false;
        }
        if (clock_now_ms() >= ping_at_ms) {
            if (!model_server_await(server, UNHEALTHY_MS, err)) {
                return false;
            }
            ping_at_ms = clock_now_ms() + PING_EVERY_MS;
        }
    }
    return error_set(err, ERROR_CANCELLED, "stopped");
}

/* A server that has failed by itself has printed the cause, which the agent finds in the log. */
static int fail(struct model_server *server, bool names_record, struct error *err)
{
    struct error ending;
    bool has_ended = !model_server_check(server, DYING_MS, &ending);
    int code = has_ended && server->status.code != 0 ? server->status.code : EXIT_FAILURE;
    if (has_ended && names_record) {
        error_hint(err, "%s", ending.text);
    } else if (has_ended && server->status.signal) {
        signal(server->status.signal, SIG_DFL);
        raise(server->status.signal);
    }
    if (names_record || !has_ended || server->status.code == 0) {
        SCOPED(freep) char *reason = own_secrets_mask(err->text);
        log_error("%s", reason);
        fs_write(OUTPUT_DIR "/failure", reason, strlen(reason), 0644, &ending);
    }
    return code;
}

int serving_main(char *const *server_command)
{
    SCOPED(model_server_done) struct model_server server = {.is_stopped = &is_stopped};
    SCOPED_JSON json_t *request = NULL;
    struct error err;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = note_stop, .sa_flags = SA_RESTART}, NULL);
    bool is_ready =
        json_read(CONFIG_DIR "/" JOB_KIND_MODEL_REQUEST, 16 * MIB, &request, &err) &&
        model_server_start(&server, server_command, &err) &&
        model_server_await(&server,
                           json_get_int(json_object_get(request, "Variant"),
                                        "ContainerStartupHealthCheckTimeoutInSeconds", STARTUP_S) *
                               SECOND_MS,
                           &err);
    bool transforms = json_object_get(request, "TransformInput") != NULL;
    if (is_ready &&
        (transforms ? transform_run(&server, request, &err) : keep_door_open(&server, &err))) {
        return EXIT_SUCCESS;
    }
    unlink(OUTPUT_DIR "/" MODEL_DOOR);
    return is_stopped ? 128 + SIGTERM : fail(&server, is_ready && transforms, &err);
}
