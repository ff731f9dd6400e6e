/* ledger: what this folder is known to have held, kept on this machine from one mirror to the next.
 * Losing it is safe: files are then compared by content, and nothing is deleted from the store.
 * So a failure to write it is only a warning. */
#pragma once

#include "mirror/local/file_tree.h"

#define LEDGER_FILE "ledger" /* in the state folder */
#define LEDGER_MAX_BYTES ((size_t)2 << 30)

struct ledger;

/* Creates `state_dir` and locks it; ERROR_CONFLICT if another process has. */
bool ledger_open(const char *state_dir, const char *dir, const char *uri,
                 struct ledger **ret_ledger, struct error *err);
void ledger_free(struct ledger *ledger);

/* Tells a newly scanned `folder` what it held. Gives the entries of `manifest` that lack a checksum
 * the one that we know. A ledger of another folder or prefix counts as empty. */
bool ledger_load(struct ledger *ledger, struct inventory *folder, struct error *err);

bool ledger_knows_folder(const struct ledger *ledger);

/* Whether a command is running on the folder. While one is, any thread shows life every second. */
void ledger_set_running(struct ledger *ledger, bool running);
void ledger_show_life(const struct ledger *ledger);
bool ledger_is_running(const struct ledger *ledger);

/* When the last command ended abnormally, by clock_now_ms, or NEVER_MS. One that is still noted as
 * running died with its mirror, soon after the last sign of life. ledger_set_running forgets it. */
int64_t ledger_death_ms(const struct ledger *ledger);
void ledger_set_death(struct ledger *ledger, int64_t died_ms);

/* Notes whether the node is held, doubted or set aside. Notes last once they are flushed. */
void ledger_note(struct ledger *ledger, const struct node *node);
void ledger_flush(struct ledger *ledger, const struct inventory *folder);
