/* committer: gets one host's parts into the head, and tidies the prefix, on threads of its own.
 *
 * One host of a run writes the head, and the others offer their seats to it. If it leaves or dies,
 * another takes over. Any thread may call these functions. */
#pragma once

#include "mirror/commit/join.h"

struct committer;

/* Until it has a seat, it can only be told news and asked for its status. */
struct committer *committer_new(struct prefix *prefix, const char *label);

/* Takes over the membership's seat. From now on, only its thread may use the prefix's head. */
void committer_take_seat(struct committer *committer, struct membership *membership);
bool committer_has_seat(const struct committer *committer);

/* Stops at once, without leaving the seat. */
void committer_free(struct committer *committer);

/* Takes over `part`, all of whose objects are in the store. `bytes` and `since_ms` count as lag
 * until it is committed. Until the committer is woken, it may wait for further news. */
void committer_offer(struct committer *committer, struct part *part, int64_t bytes,
                     int64_t since_ms);
void committer_wake(struct committer *committer);

/* Whether files that are part of no save have been offered, and are not committed yet. */
bool committer_has_unheard_loose(struct committer *committer);

/* Lost files have new side copies, from which the last pass has to mend the plain copy. */
void committer_note_repair(struct committer *committer);

void committer_tell(struct committer *committer, const struct seat_news *news);

struct committer_status {
    int64_t committed_wall_ms; /* when a save or a loose file was last committed; or 0 */
    int64_t safe_save;         /* the number of the save that a restore would take; or 0 */
    int64_t safe_wall_ms;
    bool is_nan;          /* the run's newest save is */
    int64_t committed[2]; /* the serial of the last part of each kind that is */
    int64_t question;     /* the last that the run has asked */
    int64_t waiting_bytes;
    int64_t waiting_since_ms; /* NEVER_MS if all that was offered is committed */
    char wait_reason[256];
    bool is_replaced;
};

void committer_status(struct committer *committer, struct committer_status *ret_status);
char *committer_trouble(struct committer *committer, bool *has_failed); /* as in worker.h */

/* Fails with ERROR_CONFLICT if another writer has taken over the prefix. */
bool committer_check(struct committer *committer, struct error *err);

/* A copy of the last head that it has seen. */
struct head committer_head(struct committer *committer);

/* Whether this host may write straight to those of the plain `keys` that this leaves in the set.
 * If so, nothing is tidied until its next part of a save is committed. */
bool committer_reserve(struct committer *committer, struct map *keys, struct progress *progress);
bool committer_is_trusted(const struct committer *committer);

/* Blocks. Gives up the seat, and the head if this host writes it. */
bool committer_leave(struct committer *committer, enum seat_state state, bool has_failed_to_load,
                     struct progress *progress, struct error *err);
