/* sweep: runs a job again and again, with a fault at the Nth request of one host, for every N.
 *
 * After the fault, a restore must give exactly one save that the script wrote, and none older than
 * a mirror has reported as stored. After the sequel, the prefix must be tidy, and each whole save
 * in its history one that the script wrote. */
#pragma once

#include "memory_store.h"

enum { SWEEP_MAX_HOSTS = 2, SWEEP_MAX_STEPS = 4 };

/* A save is written in two halves, with time between them for the first to be uploaded. */
enum sweep_half { SWEEP_FIRST_HALF, SWEEP_SECOND_HALF };

struct sweep_script {
    size_t hosts;
    int steps;
    /* Steps count from 1, and one more than `steps` may follow on any earlier one. The files must
     * depend on nothing but the arguments. */
    void (*write)(const char *dir, size_t host, int step, enum sweep_half half);
};

enum sweep_sequel {
    /* The script runs to its end, and `sync --once` finishes each last flush that has failed. */
    SWEEP_SALVAGE,
    /* All hosts are killed as the fault comes, and the next attempt makes one more save. */
    SWEEP_RETRY_IN_PLACE,
    SWEEP_RETRY_ELSEWHERE,
};

/* Each host is the victim in turn. With FAULT_PAUSE, all hosts stand still while the next attempt
 * runs elsewhere, and what they do afterwards must not harm its save. */
void sweep_run(const struct sweep_script *script, enum fault_kind kind, enum sweep_sequel sequel);

/* The teardown of each test that sweeps. After a failure, it names the request and exits. */
int sweep_teardown(void **state);

/* For scripts. A file's time and content tell its step. */
void sweep_write(const char *dir, const char *name, int step);
void sweep_write_sized(const char *dir, const char *name, int step, int64_t size);
void sweep_copy(const char *dir, const char *from, const char *to); /* with its time */
void sweep_remove(const char *dir, const char *name);

/* Removes the folders "step-N" of the steps before this one. */
void sweep_prune(const char *dir, int step);
