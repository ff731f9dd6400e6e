#include "backend/slurm/slurm_roster.h"

#include <arpa/inet.h>
#include <string.h>

#include "backend/slurm/slurm_job.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/map.h"
#include "base/random.h"
#include "base/str.h"
#include "net/address.h"

#define DEFAULT_KILL_WAIT_MS (30 * SECOND_MS)

static int64_t find_kill_wait_ms(void)
{
    SCOPED(freep) char *config = NULL;
    struct error unknown;
    slurm_command((char *[]){"scontrol", "show", "config", NULL}, NULL, &config, &unknown);
    const char *line = strstr(config ?: "", "\nKillWait ");
    const char *value = line ? strchr(line, '=') : NULL;
    return value ? MAX(strtoll(value + 1, NULL, 10), 1) * SECOND_MS : DEFAULT_KILL_WAIT_MS;
}

static bool is_loopback(const char *address)
{
    return str_starts(address, "127.");
}

/* In the allocation's order, which is that of srun's tasks. */
static bool resolve_nodes(struct strv *addresses, struct error *err)
{
    char *list = getenv("SLURM_JOB_NODELIST") ?: "";
    SCOPED(freep) char *names = NULL;
    SCOPED(freep) char *table = NULL;
    char *const ask[] = {"sinfo",   "--noheader", "--all",          "--Node",
                         "--nodes", list,         "--format=%N %o", NULL};
    if (!slurm_command((char *[]){"scontrol", "show", "hostnames", list, NULL}, NULL, &names,
                       err) ||
        !slurm_command(ask, NULL, &table, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv nodes = {0};
    SCOPED(strv_done) struct strv words = {0};
    SCOPED(map_done) struct map known = {0};
    strv_split(&nodes, names, "\n");
    strv_split(&words, table, " \n");
    for (size_t i = 0; i + 1 < words.len; i += 2) {
        map_put(&known, words.items[i], words.items[i + 1]);
    }
    VEC_EACH(node, &nodes) {
        const char *name = map_get(&known, *node) ?: *node;
        struct sockaddr_in address;
        if (!address_find(name, 0, &address, err)) {
            return error_wrap(err, "find the address of node %s (%s)", *node, name);
        }
        strv_add_owned(addresses, address_text(&address));
    }
    return true;
}

/* Many machines give their own name a loopback address, which is of no use to the others. */
static bool mend_loopback(struct strv *addresses, const struct portblock *ports, struct error *err)
{
    SCOPED(freep) char *remote = NULL;
    VEC_EACH(address, addresses) {
        if (!remote && !is_loopback(*address)) {
            remote = xstrdup(*address);
        }
    }
    for (size_t i = 0; i < addresses->len; i++) {
        if (is_loopback(addresses->items[i])) {
            char *usable = NULL;
            if (remote && !address_toward(remote, &usable, err)) {
                return false;
            }
            free(TAKE_AND_SET(addresses->items[i], usable ?: portblock_address(ports, i)));
        }
    }
    return true;
}

bool slurm_roster_make(struct roster *roster, size_t hosts, const struct portblock *ports,
                       struct error *err)
{
    roster->base_port = ports->base;
    roster->secret = random_hex(ROSTER_SECRET_BYTES);
    roster->kill_wait_ms = find_kill_wait_ms();
    if (hosts == 1) {
        strv_add(&roster->addresses, "127.0.0.1");
        return true;
    }
    if (!resolve_nodes(&roster->addresses, err)) {
        return false;
    }
    return roster->addresses.len == hosts
               ? mend_loopback(&roster->addresses, ports, err)
               : error_set(err, ERROR_INVALID, "Slurm has given %zu nodes for %zu hosts",
                           roster->addresses.len, hosts);
}
