/* offer: tells the other hosts what this one has uploaded, where a single writer would commit. */
#pragma once

#include "mirror/upload.h"

/* Hosts that all save faster than they upload must skip the same saves. So one that has fallen
 * behind its script waits for the others' uploads, and all begin the next together. */
void offer_pace(struct mirror_state *mirror);

/* Says which saves the host has files of, so that they wait. Call it before any is sent. */
bool offer_announce(struct mirror_state *mirror, enum settle_phase phase, struct progress *progress,
                    struct error *err);

/* Offers the changes that have been sent. */
bool offer_make(struct mirror_state *mirror, const struct changes *changes, enum settle_phase phase,
                struct progress *progress, struct error *err);
