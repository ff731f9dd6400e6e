#include "host/sandbox/container_state.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/container_permissions.h"
#include "host/sandbox/container_socket.h"
#include "sys/lock.h"

#define RECORD_NAME "record.json"
#define RECORD_MAX_BYTES (16 * MIB)
#define LOCK_TIMEOUT_MS (5 * MINUTE_MS)
/* A little over the time that the first process gives what it has killed. */
#define STOP_SECONDS "35"

enum { RECORD_VERSION = 1 };

struct container_state container_state_of(const struct attempt *attempt)
{
    char *dir = path_join(attempt->dir, "container");
    return (struct container_state){
        .dir = dir, .kit = path_join(dir, "kit"), .pid_file = path_join(dir, "pid")};
}

void container_state_done(struct container_state *record)
{
    free(record->dir);
    free(record->kit);
    free(record->pid_file);
    free(record->engine);
    free(record->name);
    free(record->network);
    json_decref(record->image);
    strv_done(&record->spotter);
}

bool container_state_write(const struct container_state *record, struct error *err)
{
    SCOPED(freep) char *path = path_join(record->dir, RECORD_NAME);
    SCOPED_JSON json_t *json = json_pack(
        "{si so ss sO so}", "Version", RECORD_VERSION, "Engine", json_text(record->engine), "Name",
        record->name, "Image", record->image, "Spotter", json_from_strings(record->spotter.items));
    json_set_str(json, "Network", record->network);
    json_object_set_new(json, "Rootless", json_boolean(record->mode.is_rootless));
    json_object_set_new(json, "RemapsUsers", json_boolean(record->mode.remaps_users));
    return json_replace(path, json, 0600, err);
}

bool container_state_read(struct container_state *record, struct error *err)
{
    SCOPED(freep) char *path = path_join(record->dir, RECORD_NAME);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, RECORD_MAX_BYTES, &json, err)) {
        return false;
    }
    if (json_get_int(json, "Version", 0) != RECORD_VERSION) {
        return error_set(err, ERROR_INVALID, "%s is from a newer Spotter; upgrade this one", path);
    }
    record->engine = xstrdup(json_get_str(json, "Engine") ?: "");
    record->mode.is_rootless = json_get_bool(json, "Rootless");
    record->mode.remaps_users = json_get_bool(json, "RemapsUsers");
    record->name = xstrdup(json_get_str(json, "Name") ?: "");
    record->network = xstrdup(json_get_str(json, "Network"));
    record->image = json_incref(json_object_get(json, "Image"));
    json_to_strings(json_object_get(json, "Spotter"), &record->spotter);
    return true;
}

static bool await_lock(const char *dir, const char *name, int *ret_lock, struct error *err)
{
    SCOPED(freep) char *path = path_join(dir, name);
    return lock_await(path, LOCK_TIMEOUT_MS, ret_lock, err);
}

bool container_state_lock(const struct container_state *record, int *ret_lock, struct error *err)
{
    return await_lock(record->dir, "lock", ret_lock, err);
}

static bool ask_of_network(const struct container_state *record, char *verb, struct error *err)
{
    char *const arguments[] = {"network", verb, record->network, NULL};
    return container_engine_ask(record->engine, arguments, NULL, err);
}

bool container_state_make_network(const struct container_state *record,
                                  const struct attempt *attempt, struct error *err)
{
    SCOPED(fd_close) int lock = -1;
    return !record->network ||
           (await_lock(attempt->job_dir, "network.lock", &lock, err) &&
            (ask_of_network(record, "inspect", err) || ask_of_network(record, "create", err))) ||
           error_wrap(err, "make a network for the job's hosts");
}

/* The engine refuses while another host's container is on it, so the last to go removes it. */
static void leave_network(const struct container_state *record)
{
    struct error in_use;
    if (record->network) {
        ask_of_network(record, "rm", &in_use);
    }
}

bool container_state_run(const struct container_state *record, const char *how,
                         const char *internal, struct container_settings settings,
                         struct namespace_view *view, struct error *err)
{
    SCOPED(strv_done) struct strv command = {0};
    strv_extend(&command, record->spotter.items);
    strv_add(&command, internal);
    namespace_view_bind(view, record->kit, PORTABLE_BINARY_DIR, true);
    settings.podman = container_engine_is_podman(record->engine);
    settings.remaps_users = record->mode.remaps_users;
    settings.name = record->name;
    settings.image = json_get_str(record->image, "Id") ?: "";
    settings.view = view;
    settings.command = command.items;

    SCOPED(strv_done) struct strv arguments = {0};
    strv_add(&arguments, "run");
    strv_add(&arguments, how);
    container_command_add(&arguments, &settings);
    return container_engine_ask(record->engine, arguments.items, NULL, err);
}

/* The engines differ in whether removing what is not there is an error. */
static bool try_to_remove(const struct container_state *record, struct error *err)
{
    struct error ignored;
    SCOPED(freep) char *filter = xasprintf("--filter=name=%s", record->name);
    SCOPED(buf_done) struct buf left = {0};
    return container_engine_ask(record->engine,
                                (char *[]){"rm", "--force", "--volumes", record->name, NULL}, NULL,
                                err) ||
           (container_engine_ask(record->engine, (char *[]){"ps", "--all", "--quiet", filter, NULL},
                                 &left, &ignored) &&
            left.len == 0);
}

static bool remove_container(const struct container_state *record, struct error *err)
{
    struct error ignored;
    if (fs_exists(record->pid_file)) {
        container_engine_ask(record->engine,
                             (char *[]){"stop", "-t", STOP_SECONDS, record->name, NULL}, NULL,
                             &ignored);
    }
    /* Podman fails if the container stops under its hands, as it may while a command of `spotter
     * exec` is being ended. */
    return try_to_remove(record, err) ||
           (err->kind != ERROR_TRANSIENT && try_to_remove(record, err)) ||
           error_wrap(err, "remove the container %s", record->name);
}

/* With --rm an exit code may be wrong, so the files are looked at again instead. */
static bool reclaim_files(const struct container_state *record, const struct attempt *attempt,
                          struct error *err)
{
    if (!container_permissions_are_foreign(attempt->dir)) {
        return true;
    }
    SCOPED(namespace_view_done) struct namespace_view view = {.isolated = true};
    namespace_view_bind(&view, attempt->dir, CONTAINER_ATTEMPT, false);
    if (!container_state_run(record, "--rm", "_reclaim", (struct container_settings){.user = "0:0"},
                             &view, err)) {
        return error_wrap(err, "take over the container's files");
    }
    return !container_permissions_are_foreign(attempt->dir) ||
           error_set(err, ERROR_DENIED, "some of the container's files in %s cannot be read",
                     attempt->dir);
}

bool container_state_close(const struct container_state *record, const struct attempt *attempt,
                           struct error *err)
{
    if (!remove_container(record, err)) {
        return false;
    }
    leave_network(record);
    return reclaim_files(record, attempt, err) && tree_remove(record->dir, err);
}
