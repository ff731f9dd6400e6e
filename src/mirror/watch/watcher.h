/* watcher: follows a folder while its script runs, on a thread that never waits for the store. Any
 * thread may call these functions. */
#pragma once

#include "mirror/watch/capturer.h"

struct watcher;

/* From watcher_start to watcher_stop, the capturer and its folder are the thread's. With
 * `searches`, it looks for saves beside the code. */
struct watcher *watcher_new(struct capturer *capturer, bool searches);
bool watcher_start(struct watcher *watcher, struct error *err);
void watcher_free(struct watcher *watcher);

/* `started_ns` is by clock_file_ns. */
void watcher_note_start(struct watcher *watcher, int64_t started_ns);
void watcher_note(struct watcher *watcher, enum script_sign sign);

/* The script is about to be asked to stop, or has been within the last `lead_ms`. Waits a moment
 * for the thread to see what has been written so far. */
void watcher_note_stop(struct watcher *watcher, int64_t lead_ms);

/* It looks at the folder no more. Returns when that was first asked for. */
int64_t watcher_halt(struct watcher *watcher);

/* Ends the thread, and passes on the signs that it has not. */
void watcher_stop(struct watcher *watcher);

/* These follow watcher_stop. The first looks once more for where the script saves. The second comes
 * after the last look at the folder. What a completed script leaves is more often a result than a
 * save, so it has to be named as one. */
void watcher_search_again(struct watcher *watcher, bool has_completed);
void watcher_warn_of_strays(struct watcher *watcher, bool has_completed);

struct watcher_status {
    int64_t bytes;    /* that have changed and are not captured */
    int64_t since_ms; /* of the oldest of those changes, or NEVER_MS */
    char reason[512]; /* why they wait */
    bool is_problem;  /* for which they cannot be stored */
    bool has_written; /* the script has written a file of a save */
    bool is_loss_nan;
    char place[256]; /* the folder below /opt/ml, if it is not the checkpoint folder */
    char stray[512]; /* see struct relocation */
};

void watcher_status(struct watcher *watcher, struct watcher_status *ret_status);

/* Sets the status from the folder as it is. Only while the thread is not running. */
void watcher_publish(struct watcher *watcher);
