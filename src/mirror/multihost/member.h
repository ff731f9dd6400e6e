/* member: does one host's part on a prefix that several share. It offers what it has uploaded, and
 * takes its turns at committing what all have offered. No host needs another to be alive. One
 * thread at a time uses it, beside its own; any may call member_status and member_new_name. */
#pragma once

#include "mirror/multihost/membership.h"

struct member;

/* As membership_take. */
bool member_join(const struct head_poll_site *site, const struct mirror_hosts *group,
                 struct progress *progress, struct member **ret_member, struct error *err);

/* As membership_remember. */
void member_remember(const struct member *member);

/* Goes on in the seat that is remembered. If it has gone to a later run, member_is_replaced. */
bool member_recall(const struct head_poll_site *site, struct progress *progress,
                   struct member **ret_member, struct error *err);

void member_free(struct member *member);

size_t member_host(const struct member *member);
size_t member_hosts(const struct member *member);

/* Whether the seat has gone to another; if so, `err` says that. */
bool member_is_replaced(const struct member *member, struct error *err);

/* Whether it has gone because something deleted the head, and with it a commit. */
bool member_is_erased(const struct member *member);

/* A name for a side copy. The copy is removed unless the next offer has it. */
char *member_new_name(struct member *member);

/* Sends the offer's pieces, `busy` and times. One without pieces goes only if it is news, and
 * unless `is_urgent`, not more than twice a second. A failed one may yet count. */
bool member_offer(struct member *member, struct offer *offer, bool is_urgent,
                  struct progress *progress, struct error *err);

/* Whether this host's last part waits, while another is still at an upload that it began earlier.
 */
bool member_is_ahead(const struct member *member);

/* Looks at the head, and takes a turn if one is due and nobody else has it. */
bool member_sync(struct member *member, struct progress *progress, struct error *err);

/* Does that on a thread of its own, which also shows other jobs that this one is alive. */
void member_start(struct member *member);

/* Waits until all its offers are committed or wait in the head for other hosts. The last to leave
 * puts those aside. */
bool member_leave(struct member *member, enum seat_state how, struct progress *progress,
                  struct error *err);

struct member_status {
    int64_t committed_wall_ms;
    int64_t waiting_bytes;
    int64_t waiting_wall_ms; /* since when; NEVER_MS if nothing waits */
    char wait_reason[512];
    char error[sizeof(((struct error *)0)->text)];
};

void member_status(struct member *member, struct member_status *ret_status);
