/* gpu_names: names GPUs by UUID. A number means one GPU to nvidia-smi, another to CUDA, and a third
 * inside a cluster's job, and a MIG instance has none. Pure. */
#pragma once

#include "base/strv.h"

/* Adds the devices that `visible`, a value of CUDA_VISIBLE_DEVICES, names among those in the output
 * of `nvidia-smi --list-gpus`; for NULL, all of them. A GPU that is split stands for its MIG
 * instances. A name that the listing does not explain is added as it is. */
void gpu_names_resolve(const char *listing, const char *visible, struct strv *out);

/* Adds the names in a value of CUDA_VISIBLE_DEVICES. NULL has none. */
void gpu_names_parse(const char *visible, struct strv *out);
