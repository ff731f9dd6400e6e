#include "spec/ports.h"

#include "base/macro.h"

enum { FOR_JOB = PORT_TF_MIRRORED, FOR_HOST = PORT_TF_SERVER - FOR_JOB + 1 };

int ports_get(int base, enum port_use use, size_t host)
{
    static const int fixed[] = {
        [PORT_PEERS] = 7470,     [PORT_RENDEZVOUS] = 7777,  [PORT_SMDDP] = 7592,
        [PORT_MPI_AGENT] = 7471, [PORT_TF_MIRRORED] = 8890, [PORT_TF_WORKER] = 2222,
        [PORT_TF_SERVER] = 2223, [PORT_AGENTS] = 7472,
    };
    if (base == 0) {
        return fixed[use];
    }
    return base + (int)use + ((int)use < FOR_JOB ? 0 : FOR_HOST * (int)(host % PORTS_MAX_SHARING));
}

int ports_block_size(size_t hosts)
{
    return FOR_JOB + FOR_HOST * (int)MIN(hosts, (size_t)PORTS_MAX_SHARING);
}
