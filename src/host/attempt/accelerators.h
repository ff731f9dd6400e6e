/* accelerators: counts a machine's GPUs and Neuron cores, and shares its GPUs among the hosts on
 * it. */
#pragma once

#include "host/attempt/attempt.h"

#define ACCELERATORS_VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

/* By the vendor's tool on the PATH of `env` (NULL: ours); 0 without it. Both block. */
int accelerators_count_gpus(char *const *env);
int accelerators_count_neurons(char *const *env);

/* The GPUs that jobs may have, by UUID: those of that variable if it is set, else all. Blocks. */
void accelerators_machine_gpus(struct strv *out);

/* Puts a job's GPUs, if it has any, into this process's environment for the agents that it
 * starts. */
void accelerators_hand_down(const struct strv *gpus);

/* How many of `available` GPUs the hosts before `end` get together. If there are too few, none of
 * them gets more than an equal share. Pure. */
size_t accelerators_gpus_before(const struct spec *spec, size_t available, size_t end);

/* Adds this host's own among those that the keeper has put into our environment. */
void accelerators_host_gpus(const struct attempt *attempt, struct strv *out);

/* Sets the variable for a script that runs without an image. Blocks. */
bool accelerators_export_gpus(const struct attempt *attempt, struct strv *env, struct error *err);
