/* replica: a folder and its prefix: the state that restoring and committing share.
 * One thread at a time uses it, apart from the atomic fields. */
#pragma once

#include "mirror/local/scan.h"
#include "mirror/local/snapshot.h"
#include "mirror/local/sync_state.h"
#include "mirror/mirror.h"
#include "mirror/multihost/member.h"
#include "mirror/remote/publish.h"
#include "mirror/settle/settle.h"

struct replica {
    enum mirror_kind kind;
    char *label;
    char *dir;
    char *state_dir;
    const char *skipped_suffix;
    struct store *store;
    struct ledger *ledger;

    struct records records;
    struct inventory folder;
    struct scanner *scanner;
    struct claim *claim; /* NULL until claimed, and for MIRROR_OUTPUT */
    struct chores chores;

    /* On a shared prefix there is a member and no claim, and the manifest is what was restored plus
     * what this host has offered. */
    struct mirror_team team;
    char *job;
    struct strv hosts;
    struct member *_Atomic member;
    int64_t offered_ms; /* when it last offered a save, until the next look at the folder */

    struct guard *guard; /* see replica_guard */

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

/* Takes over `store`, also if it fails. Call replica_done either way. */
bool replica_init(struct replica *replica, const struct mirror_options *options,
                  struct store *store, struct error *err);
void replica_done(struct replica *replica);

/* Compares the folder afresh with the records, which have been loaded. */
bool replica_survey(struct replica *replica, enum scan_effort effort, struct error *err);

/* The same, as one host's part of a shared prefix, in the seat that it has or last had. */
bool replica_survey_part(struct replica *replica, enum scan_effort effort,
                         struct progress *progress, struct error *err);

/* If the last command ended abnormally, marks what it may have cut short, and sets the folder's
 * `died_ms`. */
void replica_recall_death(struct replica *replica);

/* Leaves what we know of the folder where `spotter sync --once` will find it. */
void replica_bequeath(const struct replica *replica);

/* Loads the records once the prefix has no live writer, and surveys the folder. */
bool replica_await(struct replica *replica, enum scan_effort effort, struct progress *progress,
                   struct error *err);

/* ERROR_CONFLICT if a commit would put an older file in place of one that this folder never had. */
bool replica_check_not_behind(const struct replica *replica, struct error *err);

/* Becomes the prefix's writer, if it is still as replica_await found it. */
bool replica_claim(struct replica *replica, struct progress *progress, struct error *err);

/* Whether files go by commits, once the replica has claimed or joined. */
bool replica_commits(const struct replica *replica);

/* Any thread may call it. */
char *replica_new_name(struct replica *replica);

/* Takes this host's seat, if it is one of a team. */
bool replica_join(struct replica *replica, struct progress *progress, struct error *err);

/* Made by the first call, when the folder's file system is known. */
struct guard *replica_guard(struct replica *replica);

struct chores_site replica_site(struct replica *replica, struct progress *progress);

/* Only a claim's holder has any. */
bool replica_run_chores(struct replica *replica, struct progress *progress, struct error *err);

/* Brings the `pending_` fields up to date. */
void replica_count_pending(struct replica *replica);

/* The oldest file that waits, where one with a problem comes first, or NULL; and why it waits. */
const struct node *replica_holdup(const struct replica *replica);
char *replica_describe_holdup(const struct replica *replica, const struct node *node);
