#include "observe/metrics/system_metrics.h"

#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "observe/system/gpu_activity.h"
#include "sys/procfs.h"
#include "sys/proctree.h"

enum {
    STAT_FIRST_TIME = 11, /* its own in user and kernel mode, then that of reaped children */
    STAT_TIMES = 4,
    SPACING_DIVISOR = 60,
    MEMORY_REST_FACTOR = 100,
};

int64_t system_metrics_spacing_ms(int64_t elapsed_ms)
{
    int64_t spacing_ms = MAX(elapsed_ms / SPACING_DIVISOR, SECOND_MS);
    return MIN(spacing_ms, MINUTE_MS);
}

static void add_percent(struct points *out, const char *name, double percent)
{
    if (isfinite(percent)) {
        points_add(out, (struct metric_point){
                            METRIC_SYSTEM, name, .wall_ms = clock_wall_ms(), .step = METRIC_NO_STEP,
                            .value = round(percent * 100) / 100, .rank = METRIC_NO_RANK});
    }
}

/* A child that has ended is missing from the count until it is reaped, which may be never. */
static void sample_cpu(struct system_metrics *usage, const struct proctree *tree,
                       struct points *out)
{
    SCOPED(buf_done) struct buf text = {0};
    int64_t ticks = 0;
    VEC_EACH(node, &tree->nodes) {
        const char *stat = procfs_read(node->pid, "stat", &text);
        for (int i = 0; i < STAT_TIMES; i++) {
            ticks += strtoll(procfs_stat_field(stat, STAT_FIRST_TIME + i), NULL, 10);
        }
    }
    usage->fell = ticks < usage->ticks && !usage->fell;
    if (usage->fell) {
        return;
    }
    int64_t now_ms = clock_now_ms();
    double used_s = (double)(ticks - usage->ticks) / (double)sysconf(_SC_CLK_TCK);
    double cores = used_s * SECOND_MS / (double)MAX(now_ms - usage->counted_ms, 1);
    if (cores >= 0) {
        add_percent(out, "CPUUtilization",
                    100 * fmin(cores, (double)sysconf(_SC_NPROCESSORS_ONLN)));
    }
    usage->ticks = ticks;
    usage->counted_ms = now_ms;
}

/* Pages that forked workers share count once. The kernel walks them all for that, and holds up the
 * process's own mmap meanwhile, so a large job is asked less often. */
static void sample_memory(struct system_metrics *usage, const struct proctree *tree,
                          struct points *out)
{
    int64_t began_ms = clock_now_ms();
    if (began_ms < usage->memory_due_ms) {
        return;
    }
    SCOPED(buf_done) struct buf text = {0};
    int64_t used_kib = 0;
    VEC_EACH(node, &tree->nodes) {
        used_kib += procfs_number(procfs_read(node->pid, "smaps_rollup", &text), "\nPss:")
                        ?: procfs_number(procfs_read(node->pid, "status", &text), "\nVmRSS:");
    }
    double total = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    add_percent(out, "MemoryUtilization", 100 * (double)(used_kib * KIB) / total);
    int64_t rest_ms = MEMORY_REST_FACTOR * (clock_now_ms() - began_ms);
    usage->memory_due_ms = began_ms + MIN(rest_ms, 5 * MINUTE_MS);
}

static void sample_disk(const char *folder, struct points *out)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) == 0 && disk.f_blocks > 0) {
        double used = (double)(disk.f_blocks - disk.f_bfree);
        add_percent(out, "DiskUtilization", 100 * used / (used + (double)disk.f_bavail));
    }
}

void system_metrics_sample(struct system_metrics *usage, pid_t root, const char *folder,
                           struct points *out)
{
    SCOPED(proctree_done) struct proctree tree = {0};
    proctree_scan_from(&tree, root);
    if (tree.nodes.len > 0) {
        sample_cpu(usage, &tree, out);
        sample_memory(usage, &tree, out);
        sample_disk(folder, out);
    }
}

bool system_metrics_sample_gpus(const char *visible, struct points *out, struct error *err)
{
    struct gpu_load load;
    if (!gpu_activity_measure(visible, &load, err)) {
        return false;
    }
    add_percent(out, "GPUUtilization", load.kernels);
    add_percent(out, "GPUMemoryUtilization", load.memory);
    return true;
}
