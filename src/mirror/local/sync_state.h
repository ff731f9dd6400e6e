/* sync_state: remembers what this folder has held, on this machine, from one mirror to the next.
 * Losing it is safe: files are then compared by content, and nothing is deleted from the store. So
 * a failure to write it is only a warning. */
#pragma once

#include "mirror/local/file_tree.h"

#define SYNC_STATE_FILE "ledger" /* in the state folder */
#define SYNC_STATE_MAX_BYTES ((size_t)2 << 30)

struct sync_state;

/* Creates `state_dir` and locks it; ERROR_CONFLICT if another process has. */
bool sync_state_open(const char *state_dir, const char *dir, const char *uri,
                     struct sync_state **ret_sync_state, struct error *err);
void sync_state_free(struct sync_state *sync_state);

/* Tells a newly scanned `folder` what it held. Gives the entries of `manifest` that lack a checksum
 * the one that we know. A sync state of another folder or prefix counts as empty. */
bool sync_state_load(struct sync_state *sync_state, struct file_tree *folder, struct error *err);

bool sync_state_knows_folder(const struct sync_state *sync_state);

/* Whether a command is running on the folder. While one is, any thread shows life every second. */
void sync_state_set_running(struct sync_state *sync_state, bool running);
void sync_state_show_life(const struct sync_state *sync_state);
bool sync_state_is_running(const struct sync_state *sync_state);

/* When the last command ended abnormally, by clock_now_ms, or NEVER_MS. One that is still noted as
 * running died with its mirror, soon after the last sign of life. sync_state_set_running forgets
 * it. */
int64_t sync_state_death_ms(const struct sync_state *sync_state);
void sync_state_set_death(struct sync_state *sync_state, int64_t died_ms);

/* Notes whether the node is held, doubted or set aside. Notes last once they are flushed. */
void sync_state_note(struct sync_state *sync_state, const struct node *node);
void sync_state_flush(struct sync_state *sync_state, const struct file_tree *folder);
