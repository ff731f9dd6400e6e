/* mirror_state: holds what restoring and committing share about a folder and its prefix. One thread
 * at a time uses it, apart from the atomic fields. */
#pragma once

#include "mirror/local/scan.h"
#include "mirror/local/snapshot.h"
#include "mirror/local/sync_state.h"
#include "mirror/mirror.h"
#include "mirror/multihost/member.h"
#include "mirror/remote/publish.h"
#include "mirror/settle/settle.h"

struct mirror_state {
    enum mirror_kind kind;
    char *label;
    char *dir;
    char *state_dir;
    const char *skipped_suffix;
    struct store *store;
    struct sync_state *sync_state;

    struct commit_log records;
    struct file_tree folder;
    struct scanner *scanner;
    struct writer_lock *lock; /* NULL until claimed, and for MIRROR_OUTPUT */
    struct publish publish;

    /* On a shared prefix there is a member and no lock, and the manifest is what was restored plus
     * what this host has offered. */
    struct mirror_hosts group;
    char *job;
    struct strv hosts;
    struct member *_Atomic member;
    int64_t offered_ms; /* when it last offered a save, until the next look at the folder */

    struct guard *guard; /* see mirror_state_guard */

    int width; /* how many requests to make at once */

    const struct file_ids *cut; /* during the last flush */
    int64_t retry_ms;           /* when to look again at files that had a problem */
    int64_t chase_ms;           /* when to try again to catch a restless file */
    int64_t chase_pause_ms;
    bool warned_of_leases;

    _Atomic int64_t halted_ms; /* when the folder's writers were known to have ended; else 0 */
    _Atomic int64_t committed_wall_ms;
    _Atomic int64_t pending_bytes;
    _Atomic int64_t pending_since_ms; /* NEVER_MS if nothing is pending */
};

/* Takes over `store`, also if it fails. Call mirror_state_done either way. */
bool mirror_state_init(struct mirror_state *mirror, const struct mirror_options *options,
                       struct store *store, struct error *err);
void mirror_state_done(struct mirror_state *mirror);

/* Compares the folder afresh with the records, which have been loaded. */
bool mirror_state_survey(struct mirror_state *mirror, enum scan_effort effort, struct error *err);

/* The same, as one host's part of a shared prefix, in the seat that it has or last had. */
bool mirror_state_survey_part(struct mirror_state *mirror, enum scan_effort effort,
                              struct progress *progress, struct error *err);

/* If the last command ended abnormally, marks what it may have cut short, and sets the folder's
 * `died_ms`. */
void mirror_state_recall_death(struct mirror_state *mirror);

/* Leaves what we know of the folder where `spotter sync --once` will find it. */
void mirror_state_export(const struct mirror_state *mirror);

/* Loads the records once the prefix has no live writer, and surveys the folder. */
bool mirror_state_await(struct mirror_state *mirror, enum scan_effort effort,
                        struct progress *progress, struct error *err);

/* ERROR_CONFLICT if a commit would put an older file in place of one that this folder never had. */
bool mirror_state_check_not_behind(const struct mirror_state *mirror, struct error *err);

/* Becomes the prefix's writer, if it is still as mirror_state_await found it. */
bool mirror_state_lock(struct mirror_state *mirror, struct progress *progress, struct error *err);

/* Whether files go by commits, once the mirror state has claimed or joined. */
bool mirror_state_commits(const struct mirror_state *mirror);

/* Any thread may call it. */
char *mirror_state_new_name(struct mirror_state *mirror);

/* Takes this host's seat, if it is one of a group of hosts. */
bool mirror_state_join(struct mirror_state *mirror, struct progress *progress, struct error *err);

/* Made by the first call, when the folder's file system is known. */
struct guard *mirror_state_guard(struct mirror_state *mirror);

struct publish_site mirror_state_site(struct mirror_state *mirror, struct progress *progress);

/* Only a lock's holder has any. */
bool mirror_state_run_chores(struct mirror_state *mirror, struct progress *progress,
                             struct error *err);

/* Brings the `pending_` fields up to date. */
void mirror_state_count_pending(struct mirror_state *mirror);

/* The oldest file that waits, where one with a problem comes first, or NULL; and why it waits. */
const struct node *mirror_state_holdup(const struct mirror_state *mirror);
char *mirror_state_describe_holdup(const struct mirror_state *mirror, const struct node *node);
