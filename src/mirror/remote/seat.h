/* seat: holds one host's place among the writers of a prefix, and the parts of saves that it has
 * uploaded. A host offers its own seat, and the head has a copy of each. No I/O. */
#pragma once

#include "mirror/remote/journal.h"
#include "mirror/remote/writer_id.h"

enum { MARK_NUMBERS = 4 }; /* of a path, from its start */

/* Which save of one family of files a host has reached; see save_count.h. */
struct mark {
    uint64_t family;
    int64_t value;
    int64_t step_number; /* which number has risen as a save began, from 1; 0 if none has */
    int64_t inner_rises[MARK_NUMBERS]; /* how often each has risen within what seemed one save */
};

struct marks {
    struct mark *items;
    size_t len;
    size_t capacity;
};

void marks_done(struct marks *marks);
void marks_set(struct marks *marks, uint64_t family, int64_t value);
void marks_put(struct marks *marks, const struct mark *mark);
void marks_assign(struct marks *marks, const struct marks *other);
int64_t marks_get(const struct marks *marks, uint64_t family); /* 0 if it has none */
const struct mark *marks_find(const struct marks *marks, uint64_t family);
json_t *marks_format(const struct marks *marks);
void marks_parse(struct marks *marks, const json_t *array);

/* What one host has uploaded since its part before. */
struct part {
    int64_t serial; /* even for a save's files, and odd for loose ones */
    int64_t batch;  /* which of the host's saves it ends */
    int64_t time_ms;
    int64_t pause_ms; /* the longest inside the host's saves so far */
    bool is_whole;    /* as far as this host can tell */
    bool is_provisional;
    bool is_nan;
    char *note;   /* the evidence, or why there is none */
    char *folder; /* as in save_place.h */
    struct journal records;
    struct marks marks;
};

void part_done(struct part *part);
struct part part_copy(const struct part *part);

static inline bool part_is_loose(int64_t serial)
{
    return serial % 2 != 0;
}

enum seat_state {
    SEAT_EMPTY,
    SEAT_TAKEN,
    SEAT_EXITED,  /* its script came to its own end */
    SEAT_STOPPED, /* it obeyed a request to stop */
    SEAT_FAILED,
};

/* What a host says of its saves, apart from its parts. */
struct seat_news {
    uint64_t main_family; /* the one with the most bytes that it has saved */
    int64_t main_bytes;
    int64_t answered;  /* the last question since which it has gone on without a save */
    bool is_busy;      /* it has long had changes that are in no part */
    int64_t retracted; /* the batch of a part that was not whole after all; or 0 */
};

/* All zeros is an empty one. */
struct seat {
    /* What the host says. */
    int64_t version; /* counts its changes */
    struct writer_id writer;
    enum seat_state state;
    VEC(struct part) parts; /* oldest first; in the head, those that are in no whole save yet */
    struct seat_news news;
    bool has_failed_to_load; /* its script died of the save that the run began with */

    /* What only the head has. */
    int64_t heard[2]; /* the serial of the last part of each kind */
    struct part last; /* that is in a whole save, without its records */
};

void seat_done(struct seat *seat);
struct seat seat_copy(const struct seat *seat);

/* The newest part that is waiting, or else the last that is in a whole save. */
const struct part *seat_latest(const struct seat *seat);

/* Whether the waiting part at `index` is finite, and the next is not. */
bool seat_is_last_finite(const struct seat *seat, size_t index);

/* Takes the first `count` parts out. */
void seat_drop_parts(struct seat *seat, size_t count);

bool seat_has_left(const struct seat *seat);
json_t *seat_format(const struct seat *seat);

/* Fills an empty seat. Returns false if the JSON is no seat. */
bool seat_parse(struct seat *seat, const json_t *json);
