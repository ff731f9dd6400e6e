/* mailbox: carries messages between a keeper and an attempt's processes on a cluster, through the
 * job's shared folder. Each message is a file of its own, since NFS has no atomic append, and is
 * found by listing the folder, which NFS does not answer from its cache. */
#pragma once

#include "base/json.h"
#include "spec/events.h"

#define MAILBOX_STARTED "started" /* the attempt has an allocation */
#define MAILBOX_ENDED "ended"     /* Signalled, Requeues, Failure */

struct mailbox {
    char *dir;
    struct strv names; /* as of the last look, in the order of posting */
};

/* Touches no file. */
void mailbox_init(struct mailbox *box, const char *job_dir, int attempt);
void mailbox_done(struct mailbox *box);

/* Between looks, so that a job of many hosts does not flood the file server. */
int64_t mailbox_pause_ms(size_t hosts);

/* A folder that cannot be listed keeps its last names. */
void mailbox_look(struct mailbox *box);
bool mailbox_has(const struct mailbox *box, const char *name);

/* ERROR_CONFLICT if the name is there already. */
bool mailbox_claim(const struct mailbox *box, const char *name, struct error *err);

bool mailbox_write(const struct mailbox *box, const char *name, const json_t *content,
                   struct error *err);
json_t *mailbox_read(const struct mailbox *box, const char *name); /* or NULL */
void mailbox_remove(const struct mailbox *box, const char *name);

/* Commands for every agent. A failure is logged. */
void mailbox_post(const struct mailbox *box, enum command command);
bool mailbox_parse_command(const char *name, enum command *ret_command);
bool mailbox_has_command(const struct mailbox *box, enum command wanted);
bool mailbox_has_stop(const struct mailbox *box);

/* Asks a host's node to kill its agent. The node removes it, which shows that it is alive. */
char *mailbox_destroy_name(const char *host);

/* A node's last word: How its agent went. */
char *mailbox_gone_name(const char *host);
