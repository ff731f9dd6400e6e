/* mirror_internal: holds the state that the files of mirror.h share. */
#pragma once

#include "mirror/mirror.h"
#include "mirror/restore/kept.h"
#include "mirror/watch/watcher.h"
#include "sys/worker.h"

struct mirror {
    struct watched folder;
    struct prefix prefix;
    char *uri; /* as the user gave it */
    char *job;
    struct run_plan plan;
    struct save_policy policy;
    char *from; /* the policy's */
    char *base;
    char *place;
    struct own_files own;

    struct kept kept;        /* by an earlier mirror */
    struct journal foreseen; /* the save that it has resumed from ahead of its seat */
    uint32_t foreseen_run;
    const struct mirror_keeping *keeping; /* for a later one; or NULL */

    struct capturer capturer;
    struct watcher *watcher;
    atomic_bool has_entered; /* the capturer has its parts */
    bool is_started;
    bool has_earlier_commits; /* that this process has not just made */
    _Atomic int64_t restored_entries;
    _Atomic int64_t start_save;

    struct worker *reporter;
    int64_t warned_ms;      /* these three are the reporter's */
    int64_t warning_gap_ms; /* 0 while there is no lag to speak of */
    bool has_told_error;

    atomic_bool has_told_nan;

    pthread_mutex_t lock;
    char *error; /* of the last flush */
};

/* Takes a seat, for a folder that is not restored. It has then been surveyed, and not looked
 * into. */
bool mirror_enter(struct mirror *mirror, enum scan_effort effort, struct progress *progress,
                  struct error *err);

/* Next, captures the save that an earlier mirror found whole, and looks into the other files.
 * Returns how their writers ended, as far as is on record. */
enum save_ending mirror_recall_past(struct mirror *mirror);

/* The reporter's step, which warns of lag and errors. */
worker_step mirror_report;

/* The state folder that `spotter sync` uses for the mirror's folder and prefix. */
bool mirror_find_state_dir(const struct mirror *mirror, char **ret_path, struct error *err);
