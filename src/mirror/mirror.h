/* mirror: keeps a history of a folder's saves in a prefix. docs/reference/checkpoints.md has the
 * promises, and docs/internals/architecture.md the way that a save takes through this folder's
 * parts.
 *
 * Open, then restore or resume or start, then finish and free, one call at a time. These block. The
 * notes and the status may come from any thread meanwhile. Lag and errors go to base/log.h. */
#pragma once

#include "base/progress.h"
#include "base/strv.h"
#include "mirror/local/own_files.h"
#include "mirror/settle/script_sign.h"
#include "spec/save_policy.h"
#include "sys/proctree.h"

enum mirror_kind {
    MIRROR_CHECKPOINTS, /* whole saves; what is deleted here is deleted there */
    MIRROR_OUTPUT,      /* files go up one by one as they settle or grow; nothing is deleted */
};

/* The hosts that share a prefix, each with a folder and a mirror of its own. */
struct mirror_job {
    const char *name; /* the same for all its attempts; or NULL */
    int64_t attempt;  /* a later one ends an earlier at once; 0 if not known */
    size_t host;
    size_t hosts; /* 0 stands for 1 */
    bool keeps_final;
};

struct mirror_options {
    enum mirror_kind kind;
    const char *label; /* for messages: "checkpoints" */
    const char *dir;
    const char *uri;
    /* Ours alone, outside `dir`, for spooled bytes and for what this folder is known to have held.
     * A new mirror on the same `dir` and `state_dir` carries on where a killed one stopped.
     * NULL is the one that `spotter sync` uses for this `dir` and `uri`. */
    const char *state_dir;
    const char *skipped_suffix; /* of names that never go up, or NULL; must outlive the mirror */

    /* The rest is of no account for MIRROR_OUTPUT. */
    struct mirror_job job;
    struct save_policy policy;
    const struct own_files *own; /* or NULL to follow no link */
    /* The script's /opt/ml, below which its saves are looked for if it leaves `dir` unused; or
     * NULL. */
    const char *base;
    const char *place; /* the folder below `base` in which it is known to save, or NULL */
};

struct mirror_status {
    int64_t last_commit_ms; /* wall time of this mirror's last commit; 0 if none */
    int64_t pending_bytes;
    int64_t lag_ms;           /* age of the oldest change that is not committed; 0 if none */
    int64_t restored_entries; /* the files, links and folders that were restored */
    int64_t start_save;       /* the number of the save that they were of; 0 if none */
    int64_t safe_save;        /* the one that a restore would take now; 0 if none */
    int64_t safe_save_ms;     /* when it was made */
    bool is_nan;              /* the script's last save is, or its last loss */
    bool has_written;         /* the script has written a file of a save */
    char place[256];          /* the folder below `base` that is mirrored; "" for `dir` */
    char stray[512]; /* a file below `base` that looks like a save, and is not mirrored; or "" */
    char last_error[sizeof(((struct error *)0)->text)]; /* "" while all is well */
};

/* How the folder's writers ended. */
struct mirror_ending {
    enum save_ending how;
    const struct file_ids *cut; /* known to have been open in a killed process; may be NULL */
    bool has_failed_to_load;    /* the script died while it was reading a save */
};

struct mirror;

/* Touches no network. */
bool mirror_open(const struct mirror_options *options, struct mirror **ret_mirror,
                 struct error *err);

/* Stops the background work, without a flush. */
void mirror_free(struct mirror *mirror);
DEFINE_FREEP(struct mirror, mirror_free)

/* Brings a save into the folder, verified, and writes nothing to the store. Newer work there stays.
 * What a dying writer left unfinished is taken out; if the store lacks it, it goes below
 * `state_dir`, and the log says so. Afterwards, only ask for the status and free the mirror. */
bool mirror_restore(struct mirror *mirror, struct progress *progress, struct error *err);

/* Becomes a writer of the prefix (ERROR_CONFLICT names another), and then stores saves on threads
 * of its own, retrying for as long as it runs. Resuming restores first, for a script that is about
 * to run. After a failure, only finish or free the mirror. */
bool mirror_resume(struct mirror *mirror, struct progress *progress, struct error *err);
bool mirror_start(struct mirror *mirror, struct progress *progress, struct error *err);

/* Lets the next mirror_resume take files from `dir`, where an earlier mirror has kept them. */
void mirror_use_kept(struct mirror *mirror, const char *dir);
bool mirror_has_kept(const char *dir);

/* For when that mirror is still at its last flush. If the kept files tell which save that will
 * leave, this resumes from it, and sets `*ret_is_ahead`. New saves are then captured, and wait for
 * mirror_catch_up, which one thread calls once the flush is over. If not, nothing has changed. */
bool mirror_resume_ahead(struct mirror *mirror, struct progress *progress, bool *ret_is_ahead,
                         struct error *err);
bool mirror_catch_up(struct mirror *mirror, struct progress *progress, struct error *err);

/* These are evidence of whether a save is whole; see watcher.h. */
void mirror_note_start(struct mirror *mirror, int64_t started_ns);
void mirror_note(struct mirror *mirror, enum script_sign sign);
void mirror_note_stop(struct mirror *mirror, int64_t lead_ms);

/* Captures nothing new until mirror_finish. Call it as soon as a writer is known to have died. */
void mirror_halt(struct mirror *mirror);

struct mirror_keeping {
    const char *dir;           /* on the folder's file system; what it holds is replaced */
    const char *within;        /* a real path. Nothing is kept of a folder outside it. */
    const struct strv *needed; /* the real paths of folders out of which nothing may be moved */
    bool copies_needed;        /* those are not about to be deleted */
    /* Both are called by the thread that flushes. Links to the files must be followed by the time
     * `prepare` returns true. If `on_forecast` is set, the files may be kept before the flush is
     * over, for mirror_resume_ahead; it is called when that begins. */
    bool (*prepare)(void *arg);
    void (*on_forecast)(void *arg);
    void *arg;
};

/* Makes mirror_finish keep the files of saves for the next mirror, which takes most of them out of
 * the folder. `keeping` must last until then. */
void mirror_keep(struct mirror *mirror, const struct mirror_keeping *keeping);

/* The last flush, under the idle timeout and cancellation of `progress`. Success means that all in
 * the folder is in the store, if only as an unfinished save, so that the folder may be deleted. An
 * error gives the command that finishes it. */
bool mirror_finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err);

void mirror_status(struct mirror *mirror, struct mirror_status *ret_status);

/* Adds to `err` the command that stores `dir` in `uri`. Returns false. */
bool mirror_say_how_to_finish(const char *dir, const char *uri, struct error *err);

/* Makes that hint say instead that this process's files will not outlast it. Call it before any
 * thread. */
void mirror_note_passing_disk(void);
