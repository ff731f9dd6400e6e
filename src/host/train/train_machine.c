/* What `train` has to find out from the machine and the network. */
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/accelerators.h"
#include "host/attempt/gpu_names.h"
#include "host/train/train_internal.h"
#include "net/address.h"
#include "sys/thread.h"

#define LOOKUP_FIRST_PAUSE_MS 200
#define LOOKUP_MAX_PAUSE_MS (5 * SECOND_MS)
#define LOOKUP_REMINDER_MS MINUTE_MS

static bool is_installed(const struct train *train, const char *name)
{
    SCOPED(freep) char *path = proc_which(name, train->env.items);
    return path != NULL;
}

static int count_gpus(const struct train *train)
{
    int count = accelerators_count_gpus(train->env.items);
    /* A container sees only its own GPUs. On a shared machine this variable says which are ours. */
    const char *visible = strv_getenv(&train->env, ACCELERATORS_VISIBLE_VARIABLE);
    if (visible && !train->alone) {
        SCOPED(strv_done) struct strv ours = {0};
        gpu_names_parse(visible, &ours);
        count = MIN(count, (int)ours.len);
    }
    return count;
}

static int count_neurons(const struct train *train)
{
    return strstr(train->config.instance_type, "trn2.48xlarge")
               ? 64
               : accelerators_count_neurons(train->env.items);
}

void train_count_devices(const struct train *train, struct variables_machine *machine)
{
    machine->cpus = thread_cpu_count();
    machine->gpus = count_gpus(train);
    machine->neurons = count_neurons(train);
    machine->has_smddprun = is_installed(train, "smddprun");
    machine->has_smddpmprun = is_installed(train, "smddpmprun");
}

const char *train_master_address(const struct train *train)
{
    /* On the user's machine, the name of a job's only host may not resolve. */
    return !train->alone && train->config.hosts->items.len == 1 ? "127.0.0.1"
                                                                : train->config.master;
}

static bool await_hosts(void *arg, struct progress *progress, struct error *err)
{
    const struct train *train = arg;
    int64_t deadline_ms = clock_now_ms() + train->start_timeout_ms;
    VEC_EACH(item, &train->config.hosts->items) {
        const char *host = (*item)->text;
        int64_t pause_ms = LOOKUP_FIRST_PAUSE_MS;
        int64_t remind_at_ms = 0;
        struct error why;
        while (!address_find(host, 0, &(struct sockaddr_in){0}, &why)) {
            int64_t now_ms = clock_now_ms();
            if (now_ms >= deadline_ms) {
                return error_set(err, ERROR_NOT_FOUND,
                                 "the name of host %s did not resolve within %s: %s; allow more "
                                 "time with SPOTTER_START_TIMEOUT, or skip this wait with "
                                 "SM_STUDIO_LOCAL_MODE=true",
                                 host, units_time(train->start_timeout_ms).text, why.text);
            }
            if (now_ms >= remind_at_ms) {
                log_info("waiting up to %s for the name of host %s to resolve: %s",
                         units_time(deadline_ms - now_ms).text, host, why.text);
                remind_at_ms = now_ms + LOOKUP_REMINDER_MS;
            }
            if (!progress_sleep(progress, MIN(pause_ms, deadline_ms - now_ms), err)) {
                return false;
            }
            pause_ms = MIN(2 * pause_ms, LOOKUP_MAX_PAUSE_MS);
        }
    }
    return true;
}

bool train_await_hosts(struct train *train, struct error *err)
{
    return !train->alone || config_is_on(strv_getenv(&train->env, "SM_STUDIO_LOCAL_MODE")) ||
           runner_prepare(train->runner, await_hosts, train, NEVER_MS, err);
}
