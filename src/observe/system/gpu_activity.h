/* gpu_activity: asks nvidia-smi whether NVIDIA GPUs are working, since a static binary cannot load
 * NVML. */
#pragma once

#include "base/error.h"

/* In rising order: the answer for several GPUs is the highest. */
enum gpu_activity {
    GPU_IDLE,
    GPU_SPINNING, /* always in a kernel and never at its memory, as in an NCCL wait */
    GPU_WORKING,
};

/* `visible` is the job's CUDA_VISIBLE_DEVICES, or NULL. Waits for up to ten seconds. Without
 * nvidia-smi, fails with ERROR_NOT_FOUND. */
bool gpu_activity_query(const char *visible, enum gpu_activity *ret_use, struct error *err);

/* In percent, added up over the GPUs. NaN where the driver has no figure. */
struct gpu_load {
    double kernels;
    double memory; /* that is taken */
};

/* As gpu_activity_query, but only for GPUs that `visible` names, if it is not NULL. */
bool gpu_activity_measure(const char *visible, struct gpu_load *ret_load, struct error *err);

/* `table` has a line "index, uuid, percent in kernels, percent at memory" for each GPU. Pure. */
enum gpu_activity gpu_activity_parse(const char *table, const char *visible);
