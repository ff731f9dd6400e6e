/* pending_parts: records the hosts that share a prefix, and what they have offered that is not yet
 * committed. It is kept in the head. No I/O. Wall times are by the clock of the host that they are
 * about. */
#pragma once

#include "mirror/naming/save_name.h"
#include "mirror/remote/commit_log.h"

enum { PENDING_PARTS_MAX_HOSTS = 4096, PENDING_PARTS_MAX_BUSY = 64 };

/* One path's next version. A removal takes any version up to its `mtime_ns`. */
struct piece {
    char *path;
    struct entry entry;
    int64_t gap_ns;    /* since its host last wrote that path; 0 if it never did */
    int64_t swept_ns;  /* for a removal: when the host deleted the whole numbered save; or 0 */
    struct strv needs; /* the shards beside it that it names */
    struct save_name place;
};

struct pieces {
    struct piece *items;
    size_t len;
    size_t capacity;
};

void piece_done(struct piece *piece);
void pieces_done(struct pieces *pieces);

/* A link, or a regular file that is not a growing one. */
bool piece_is_data(const struct piece *piece);

enum seat_state {
    SEAT_EMPTY,
    SEAT_TAKEN,
    SEAT_LEFT_CLEAN,   /* its script came to its own end */
    SEAT_LEFT_STOPPED, /* it was asked to end, whatever its exit code */
    SEAT_LEFT_FAILED,
};

/* What a host says, in an object of its own, for whoever commits next. */
struct offer {
    char id[sizeof(((struct writer_id *)0)->id)]; /* its seat's */
    size_t host;
    int64_t number; /* from 1; 0 asks for the seat */

    struct writer_id writer; /* for number 0, as are the next two */
    char *run;
    char *replaces; /* the seat's id so far */

    struct pieces pieces;
    int64_t since_ms;   /* when the oldest of them changed */
    struct strv busy;   /* what it is writing, has yet to send, or has set aside */
    int64_t alive_ms;   /* now, if its script runs; else 0 */
    int64_t sending_ms; /* now, if it is about to upload a save; else 0 */
    enum seat_state state;
};

void offer_done(struct offer *offer);
char *offer_format(const struct offer *offer);
bool offer_parse(struct offer *offer, const char *text, size_t len, struct error *err);

struct seat {
    char *name;
    enum seat_state state;
    struct writer_id writer; /* its `id` starts the names of the host's objects */
    int64_t life;            /* how often the seat has been taken */
    int64_t heard;           /* the number of its last offer */
    int64_t alive_ms;
    int64_t sending_ms;
    struct strv busy;
    bool has_saved;
    bool is_awaited;
};

/* One offer's pieces of one save, or its removals. */
struct part {
    size_t host;
    int64_t number;
    int64_t since_ms;
    struct pieces pieces;
    char *after;       /* the numbered save that its host wrote before it, if that was waiting */
    char *wait_reason; /* why it waits; NULL if that is no lag */
};

struct grave {
    char *save;
    int64_t swept_ns;
};

/* All zeros is an empty one. */
struct pending_parts {
    char *job;
    int64_t attempt;
    int64_t committed_ms;
    VEC(struct seat) seats;
    VEC(struct part) parts; /* oldest first */
    VEC(struct grave) graves;
};

void pending_parts_done(struct pending_parts *pool);
json_t *pending_parts_format(const struct pending_parts *pool);

/* Fills an empty pool, which stays so for NULL. */
bool pending_parts_parse(struct pending_parts *pool, const json_t *json, struct error *err);

/* Names the job, the attempt and the number of hosts. */
char *pending_parts_run(const char *job, int64_t attempt, size_t hosts);

/* Forgets the parts that have no piece left. */
void pending_parts_sweep(struct pending_parts *pool);

bool pending_parts_all_left(const struct pending_parts *pool, bool cleanly);
