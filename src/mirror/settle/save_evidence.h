/* save_evidence: weighs the evidence that a tracker's open save is whole. Pure.
 *
 * It implements the verdicts of save_tracker.h. What is declared here is for save_tracker.c. */
#pragma once

#include "mirror/settle/save_tracker.h"

/* The earlier save's shape that equals this one, or NULL. */
struct shape *save_evidence_find_shape(const struct save_tracker *tracker,
                                       const struct shape *shape);

/* Whether the open save has as many files as a known shape. That is quick to tell. */
bool save_evidence_may_match(const struct save_tracker *tracker);
bool save_evidence_has_known_shape(const struct save_tracker *tracker);

/* Whether a save of this shape makes up for what an unfinished one has left in the folder. */
bool save_evidence_covers_orphan(const struct save_tracker *tracker, const struct shape *shape);

/* Whether it is part of a known shape, or has much smaller files. */
bool save_evidence_looks_interrupted(const struct save_tracker *tracker, const struct shape *shape);

/* Whether the open save is really several, one for each of its bursts. */
bool save_evidence_is_series(const struct save_tracker *tracker);

/* A verdict whose reason names a file that is open or provably cut; without one if none is. With
 * `is_final`, JSON that stops short counts only if the file was whole in an earlier save. */
struct save_verdict save_evidence_find_obstacle(const struct save_tracker *tracker, bool is_final);
