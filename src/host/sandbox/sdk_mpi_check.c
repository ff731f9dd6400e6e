#include "host/sandbox/sdk_mpi_check.h"

#include <string.h>

#include "base/mem.h"
#include "base/units.h"
#include "store/store.h"

bool sdk_mpi_check_find(const struct spec *spec, struct progress *progress, bool *ret_used,
                        struct error *err)
{
    const struct spec_channel *drivers = spec_sdk_drivers(spec);
    SCOPED(store_freep) struct store *store = NULL;
    SCOPED(buf_done) struct buf script = {0};
    if (drivers &&
        !(store_open(drivers->uri, &store, err) &&
          store_read(store, "sm_train.sh", MIB, &script, progress, NULL, err)) &&
        err->kind != ERROR_NOT_FOUND) {
        return error_wrap(err, "input %s", drivers->name);
    }
    *ret_used = strstr(buf_str(&script), "/sm_drivers/distributed_drivers/mpi_driver.py");
    return true;
}

bool sdk_mpi_check_check(const struct spec *spec, bool remote, struct progress *progress,
                         struct error *err)
{
    bool used = false;
    if (spec->image && (spec->hosts.len == 1 || !remote)) {
        return true;
    }
    if (!sdk_mpi_check_find(spec, progress, &used, err)) {
        return false;
    }
    if (used && !spec->image) {
        return error_set(err, ERROR_INVALID,
                         "SDK v3's MPI driver starts sshd and writes /etc/environment, so it runs "
                         "only in a container; give the engine the job's image, or use Torchrun() "
                         "or SDK v2's mpi distribution, which need no sshd");
    }
    return !used ||
           error_set(err, ERROR_INVALID,
                     "SDK v3's MPI driver needs port 22 on every host, which containers can have "
                     "only on one machine; use Torchrun() or SDK v2's mpi distribution");
}
