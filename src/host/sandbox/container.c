#include "host/sandbox/container.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "contract/config.h"
#include "host/attempt/resource_config.h"
#include "host/handoff/portable_binary.h"
#include "host/sandbox/container_engine.h"
#include "host/sandbox/container_socket.h"
#include "host/sandbox/container_state.h"
#include "host/sandbox/sandbox_env.h"
#include "host/sandbox/sdk_mpi_check.h"
#include "observe/stack/stack_service.h"

static bool obtain_image(struct container_state *record, const char *image,
                         struct progress *progress, struct error *err)
{
    if (container_engine_inspect(record->engine, image, &record->image, err)) {
        return true;
    }
    log_info("pulling %s", image);
    return (container_engine_pull(record->engine, image, progress, err) &&
            container_engine_inspect(record->engine, image, &record->image, err)) ||
           error_wrap(err, "get the image %s", image);
}

static bool write_handoff(const struct container_state *record, const struct attempt *attempt,
                          struct error *err)
{
    SCOPED(handoff_done) struct handoff handoff = sandbox_env_handoff(attempt);
    SCOPED(freep) char *path = path_join(record->kit, CONTAINER_HANDOFF_NAME);
    return handoff_write(path, &handoff, err) &&
           (chmod(path, 0644) == 0 || error_errno(err, errno, "open up %s", path));
}

/* On a network of the engine's, each container has its own port 22. */
static bool plan_network(struct container_state *record, const struct attempt *attempt,
                         struct progress *progress, struct error *err)
{
    bool needed = false;
    if (attempt->spec->hosts.len > 1 &&
        !sdk_mpi_check_find(attempt->spec, progress, &needed, err)) {
        return false;
    }
    if (!needed) {
        return true;
    }
    record->network = xasprintf("spotter-%s-%d-%d", attempt->spec->name, attempt->number,
                                attempt->roster.base_port);
    SCOPED(freep) char *path = path_join(attempt->ml, "input/config/" CONFIG_RESOURCES);
    SCOPED_JSON json_t *config = NULL;
    if (!resource_config_of(attempt, &config, err)) {
        return false;
    }
    json_set_str(config, "network_interface_name", "eth0");
    return json_write(path, config, 0644, err);
}

bool container_prepare(const struct attempt *attempt, struct progress *progress, struct error *err)
{
    const char *image = attempt->spec->image;
    SCOPED(container_state_done) struct container_state record = container_state_of(attempt);
    if (!container_engine_find(image, &record.engine, err) ||
        !obtain_image(&record, image, progress, err)) {
        return false;
    }
    record.mode = container_engine_mode(record.engine);
    if (record.mode.is_rootless && !container_engine_is_podman(record.engine) && attempt->node &&
        attempt->spec->hosts.len > 1) {
        return error_set(err, ERROR_INVALID,
                         "rootless Docker hides a container from the job's other nodes; use "
                         "Podman, with SPOTTER_ENGINE=podman, or one host");
    }
    stack_service_locate(record.dir);
    if (attempt->number == 1) {
        log_info("running in %s, with %s", image, path_base(record.engine));
    }
    /* Jobs of other homes, on the same engine, may have the same name. */
    record.name = xasprintf("spotter-%s-%d-%s-%08" PRIx32, attempt->spec->name, attempt->number,
                            attempt->host, (uint32_t)clock_wall_ms() ^ (uint32_t)getpid() << 16);
    return plan_network(&record, attempt, progress, err) &&
           portable_binary_make(record.kit, PORTABLE_BINARY_DIR, &record.spotter, err) &&
           write_handoff(&record, attempt, err) && container_state_write(&record, err);
}

bool container_finish(const struct attempt *attempt, struct error *err)
{
    SCOPED(container_state_done) struct container_state record = container_state_of(attempt);
    SCOPED(fd_close) int lock = -1;
    if (container_state_lock(&record, &lock, err) && container_state_read(&record, err)) {
        return container_state_close(&record, attempt, err);
    }
    return err->kind == ERROR_NOT_FOUND && tree_remove(record.dir, err);
}

pid_t container_pid(const struct attempt *attempt)
{
    SCOPED(container_state_done) struct container_state record = container_state_of(attempt);
    SCOPED(buf_done) struct buf text = {0};
    struct error absent;
    int64_t pid;
    bool known = fs_read(record.pid_file, KIB, &text, &absent) &&
                 str_to_int(buf_str(&text), 1, INT32_MAX, &pid);
    return known ? (pid_t)pid : 0;
}
