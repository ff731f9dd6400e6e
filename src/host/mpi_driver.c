#include "host/mpi_driver.h"

#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/cluster.h"

bool mpi_driver_is_used(const struct attempt *attempt)
{
    SCOPED(freep) char *path = path_join(attempt->ml, "input/data/sm_drivers/sm_train.sh");
    SCOPED(buf_done) struct buf script = {0};
    struct error absent;
    return fs_read(path, MIB, &script, &absent) &&
           strstr(buf_str(&script), "/sm_drivers/distributed_drivers/mpi_driver.py");
}

bool mpi_driver_check(const struct attempt *attempt, struct error *err)
{
    if (!mpi_driver_is_used(attempt)) {
        return true;
    }
    if (!attempt->spec->image) {
        return error_set(err, ERROR_INVALID,
                         "SDK v3's MPI driver starts sshd and writes /etc/environment, so it runs "
                         "only in a container; give the engine the job's image, or use Torchrun() "
                         "or SDK v2's mpi distribution, which need no sshd");
    }
    return str_starts(cluster_address(attempt, attempt->host_index), "127.") ||
           error_set(err, ERROR_INVALID,
                     "SDK v3's MPI driver needs port 22 on every host, which containers can have "
                     "only on one machine; use Torchrun() or SDK v2's mpi distribution");
}
