#include "observe/system/gpu_activity.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/strv.h"
#include "base/units.h"
#include "base/vec.h"
#include "sys/proc.h"

#define TIMEOUT_MS (10 * SECOND_MS)

enum { COLUMN_INDEX, COLUMN_UUID, COLUMN_KERNELS, COLUMN_MEMORY, COLUMNS };
enum { COLUMN_USED = COLUMN_MEMORY, COLUMN_TOTAL, LOAD_COLUMNS };
enum { WORKING_PERCENT = 5, SPINNING_PERCENT = 99 };

static bool is_named(const struct strv *gpu, const struct strv *names)
{
    VEC_EACH(name, names) {
        if (str_eq(gpu->items[COLUMN_INDEX], *name) || str_starts(gpu->items[COLUMN_UUID], *name)) {
            return true;
        }
    }
    return false;
}

/* A figure is "[N/A]" where the driver has none, as under MIG. */
static enum gpu_activity use_of(const struct strv *gpu)
{
    int64_t percent;
    if (!str_to_int(gpu->items[COLUMN_KERNELS], WORKING_PERCENT, 100, &percent)) {
        return GPU_IDLE;
    }
    return percent >= SPINNING_PERCENT && str_eq(gpu->items[COLUMN_MEMORY], "0") ? GPU_SPINNING
                                                                                 : GPU_WORKING;
}

enum gpu_activity gpu_activity_parse(const char *table, const char *visible)
{
    if (str_eq(visible, "") || str_eq(visible, "-1")) {
        return GPU_IDLE;
    }
    SCOPED(strv_done) struct strv names = {0};
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&names, visible ?: "", ", ");
    strv_split(&lines, table, "\n");
    /* A MIG instance is in no row, and the use of its GPU may be another tenant's. */
    enum gpu_activity highest = GPU_IDLE;
    VEC_EACH(line, &lines) {
        SCOPED(strv_done) struct strv gpu = {0};
        strv_split(&gpu, *line, ", ");
        if (gpu.len == COLUMNS && (!visible || is_named(&gpu, &names))) {
            enum gpu_activity use = use_of(&gpu);
            highest = MAX(highest, use);
        }
    }
    return highest;
}

static bool ask(const char *columns, char **ret_table, struct error *err)
{
    SCOPED(freep) char *query = xasprintf("--query-gpu=index,uuid,utilization.gpu,%s", columns);
    char *argv[] = {"nvidia-smi", query, "--format=csv,noheader,nounits", NULL};
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    if (!proc_capture(&(struct proc_options){.argv = argv}, TIMEOUT_MS, MIB, &child, err)) {
        return false;
    }
    if (child.status.code != 0) {
        const char *said = buf_str(child.out.len > 0 ? &child.out : &child.errors);
        SCOPED(freep) char *status = proc_status_text(child.status);
        return error_set(err, ERROR_SYSTEM, "nvidia-smi %s%s%.*s", status, *said ? ": " : "",
                         (int)strcspn(said, "\n"), said);
    }
    *ret_table = buf_take(&child.out);
    return true;
}

bool gpu_activity_query(const char *visible, enum gpu_activity *ret_use, struct error *err)
{
    SCOPED(freep) char *table = NULL;
    if (!ask("utilization.memory", &table, err)) {
        return false;
    }
    *ret_use = gpu_activity_parse(table, visible);
    return true;
}

static void add_share(double *sum, const char *part_text, const char *whole_text)
{
    int64_t part;
    int64_t whole;
    if (str_to_int(whole_text, 1, INT32_MAX, &whole) && str_to_int(part_text, 0, whole, &part)) {
        *sum = (isnan(*sum) ? 0 : *sum) + 100 * (double)part / (double)whole;
    }
}

bool gpu_activity_measure(const char *visible, struct gpu_load *ret_load, struct error *err)
{
    SCOPED(freep) char *table = NULL;
    if (!ask("memory.used,memory.total", &table, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv names = {0};
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&names, visible ?: "", ", ");
    strv_split(&lines, table, "\n");
    *ret_load = (struct gpu_load){NAN, NAN};
    VEC_EACH(line, &lines) {
        SCOPED(strv_done) struct strv gpu = {0};
        strv_split(&gpu, *line, ",");
        VEC_EACH(cell, &gpu) {
            str_assign(cell, str_trim(*cell));
        }
        if (gpu.len == LOAD_COLUMNS && (!visible || is_named(&gpu, &names))) {
            add_share(&ret_load->kernels, gpu.items[COLUMN_KERNELS], "100");
            add_share(&ret_load->memory, gpu.items[COLUMN_USED], gpu.items[COLUMN_TOTAL]);
        }
    }
    return true;
}
