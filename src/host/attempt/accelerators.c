#include "host/attempt/accelerators.h"

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "contract/variables.h"
#include "host/attempt/gpu_names.h"
#include "sys/proc.h"

#define TOOL_TIMEOUT_MS MINUTE_MS

/* Empty unless the tool is there and works. Images carry these tools to machines without the
 * device, so only silence is worth a warning. */
static char *ask_tool(char *const *env, char *name, char *option)
{
    struct proc_options options = {.argv = (char *[]){name, option, NULL}, .env = env};
    SCOPED(proc_capture_done) struct proc_capture capture = {0};
    struct error err;
    bool ran = proc_capture(&options, TOOL_TIMEOUT_MS, MIB, &capture, &err);
    if (!ran && err.kind != ERROR_NOT_FOUND) {
        log_warning("%s; counting no such devices", err.text);
    }
    return ran && capture.status.code == 0 ? buf_take(&capture.out) : xstrdup("");
}

int accelerators_count_gpus(char *const *env)
{
    SCOPED(freep) char *listing = ask_tool(env, "nvidia-smi", "--list-gpus");
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, listing, "\n");
    int count = 0;
    VEC_EACH(line, &lines) {
        count += str_starts(*line, "GPU ");
    }
    return count;
}

int accelerators_count_neurons(char *const *env)
{
    SCOPED(freep) char *listing = ask_tool(env, "neuron-ls", "-j");
    SCOPED_JSON json_t *devices = json_loads(listing, 0, NULL);
    int count = 0;
    for (size_t i = 0; i < json_array_size(devices); i++) {
        count += (uint8_t)json_get_int(json_array_get(devices, i), "nc_count", 0);
    }
    return count;
}

void accelerators_machine_gpus(struct strv *out)
{
    const char *visible = getenv(ACCELERATORS_VISIBLE_VARIABLE);
    if (!visible || *visible) {
        SCOPED(freep) char *listing = ask_tool(NULL, "nvidia-smi", "--list-gpus");
        gpu_names_resolve(listing, visible, out);
    }
}

void accelerators_hand_down(const struct strv *gpus)
{
    if (gpus->len > 0) {
        SCOPED(freep) char *list = strv_join(gpus, ",");
        setenv(ACCELERATORS_VISIBLE_VARIABLE, list, 1);
    }
}

static size_t sum_before(const struct spec *spec, size_t most_each, size_t end)
{
    size_t sum = 0;
    VEC_EACH(group, &spec->groups) {
        size_t hosts = end > group->first ? MIN(end - group->first, group->count) : 0;
        sum += hosts * (group->gpus < 0 ? most_each : MIN((size_t)group->gpus, most_each));
    }
    return sum;
}

size_t accelerators_gpus_before(const struct spec *spec, size_t available, size_t end)
{
    size_t most_each = available;
    while (sum_before(spec, most_each, spec->hosts.len) > available) {
        most_each--;
    }
    return sum_before(spec, most_each, end);
}

static bool shares_machine(const struct attempt *attempt)
{
    const struct strv *addresses = &attempt->roster.addresses;
    return !attempt->node && addresses->len > 1 && str_starts(addresses->items[0], "127.");
}

static void add_share(const struct attempt *attempt, const struct strv *all, struct strv *out)
{
    if (!shares_machine(attempt)) {
        strv_extend(out, all->items);
        return;
    }
    size_t end = accelerators_gpus_before(attempt->spec, all->len, attempt->host_index + 1);
    for (size_t i = accelerators_gpus_before(attempt->spec, all->len, attempt->host_index);
         i < MIN(end, all->len); i++) {
        strv_add(out, all->items[i]);
    }
}

static int asked_gpus(const struct attempt *attempt)
{
    return spec_group_of(attempt->spec, attempt->host_index)->gpus;
}

void accelerators_host_gpus(const struct attempt *attempt, struct strv *out)
{
    int asked = asked_gpus(attempt);
    if (asked > 0 || asked == SPEC_ALL_GPUS) {
        SCOPED(strv_done) struct strv held = {0};
        gpu_names_parse(getenv(ACCELERATORS_VISIBLE_VARIABLE), &held);
        add_share(attempt, &held, out);
    }
}

/* On SageMaker a host's GPUs are numbered from 0, so the job's own variable chooses among them. */
static bool choose(const struct strv *own, const char *wanted, struct strv *out, struct error *err)
{
    SCOPED(strv_done) struct strv numbers = {0};
    gpu_names_parse(wanted, &numbers);
    strv_extend(out, wanted ? NULL : own->items);
    VEC_EACH(number, &numbers) {
        int64_t index;
        if (!str_to_int(*number, 0, (int64_t)own->len - 1, &index)) {
            return error_set(err, ERROR_INVALID,
                             "the job's " ACCELERATORS_VISIBLE_VARIABLE
                             " names %s, but its GPUs are "
                             "numbered from 0 and it has %zu; leave the variable out, or ask for "
                             "more GPUs",
                             *number, own->len);
        }
        strv_add(out, own->items[index]);
    }
    return true;
}

bool accelerators_export_gpus(const struct attempt *attempt, struct strv *env, struct error *err)
{
    const char *wanted = json_get_str(attempt->spec->environment, ACCELERATORS_VISIBLE_VARIABLE);
    int asked = asked_gpus(attempt);
    SCOPED(strv_done) struct strv own = {0};
    accelerators_host_gpus(attempt, &own);
    /* Where the user's own numbers remain, CUDA must count as nvidia-smi does. */
    variables_set_default(env, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    /* A job that does not ask has the use of the machine's, shared out if they go round. */
    if (asked == -1 && shares_machine(attempt) && !wanted) {
        SCOPED(strv_done) struct strv all = {0};
        accelerators_machine_gpus(&all);
        add_share(attempt, &all, &own);
    }
    if (own.len == 0) {
        if (asked == 0 || (asked != -1 && shares_machine(attempt))) {
            strv_setenv(env, ACCELERATORS_VISIBLE_VARIABLE, "");
        }
        return true;
    }
    SCOPED(strv_done) struct strv chosen = {0};
    if (!choose(&own, wanted, &chosen, err)) {
        return false;
    }
    SCOPED(freep) char *list = strv_join(&chosen, ",");
    strv_setenv(env, ACCELERATORS_VISIBLE_VARIABLE, chosen.len > 0 ? list : wanted);
    return true;
}
