/* save_tracker: sorts the writes to a folder into saves, and decides when a save is whole. Pure;
 * times are monotonic. docs/reference/checkpoints.md explains the evidence.
 *
 * One save is open at a time. A write joins it, unless it repeats one of the save's own writes.
 * Such a write is kept apart until enough has been repeated to show that the next save has begun.
 * The caller asks for a verdict, captures the folder when told to, and says that it has. */
#pragma once

#include "base/clock.h"
#include "mirror/settle/save_count.h"
#include "mirror/settle/script_sign.h"

/* How long the folder must be left alone before it is captured. */
enum { SAVE_REST_MS = 100 };

/* A save that is smaller may be no more than a file that reports progress. */
enum { SAVE_SMALL_BYTES = 4096 };

#define SAVE_PROGRESS_MS (5 * SECOND_MS)
#define SAVE_GAP_MS (10 * SECOND_MS)

enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_SHAPE,
    EVIDENCE_PROGRESS,
    EVIDENCE_REST,
    EVIDENCE_NEXT_SAVE,
    EVIDENCE_FRAMEWORK,
    EVIDENCE_ENDING,
    EVIDENCE_USER,
};

struct save_write {
    const char *path;
    int64_t size;
    int64_t opened_ms;
    int64_t at_ms;
    enum proof proof;
    bool is_open;   /* a write has begun; another call follows when it has ended */
    bool is_append; /* the file's earlier content is still there */
    bool replaces;  /* the path had a file before */
    bool is_blind;  /* no event told of it, so it may stand for several writes */
};

struct save_verdict {
    enum {
        SAVE_WAIT,
        SAVE_CAPTURE, /* the folder as it is, less what save_tracker_excludes */
        SAVE_CONFIRM, /* the last capture is whole after all */
        SAVE_RETRACT, /* the last capture is not, though it seemed so */
    } action;
    enum evidence evidence;
    bool is_provisional; /* a crash in the next seconds would retract it */
    bool is_restless;    /* the writer does not rest, so the capture has to catch it */
    const char *reason;  /* for no evidence, or for doubting what there is; a constant */
    const char *path;    /* of the file that the reason is about, or NULL; valid until a write */
};

struct save_tracker {
    int64_t fixed_gap_ms; /* 0 to learn it */
    bool is_first_host;
    bool counts_saves;
    VEC(struct shape) shapes; /* of earlier whole saves, the latest last */
    int64_t longest_pause_ms; /* inside one of them */
    struct save_count count;

    /* The open save. */
    int64_t batch; /* its number */
    struct save_files files;
    struct save_files repeats;
    int64_t repeated_bytes; /* of `files`, by `repeats` */
    int64_t step;
    int64_t began_ms;
    int64_t written_ms;
    int64_t pause_ms;
    int64_t regular_ms; /* when it last finished a file */
    int open_files;
    enum evidence evidence; /* of its last capture */
    uint32_t whole_order;   /* its files from here on came after it was last whole */
    bool is_dirty;          /* it has changed since its last capture */
    bool is_doubted;        /* a signal came while it was under way */
    bool is_blind;
    bool has_lost_file;
    bool is_provisional;
    bool has_shrunk; /* these two compare it with the earlier save of its shape */
    bool has_grown;
    bool has_trained; /* the script has shown progress, or been signalled, since `regular_ms` */

    /* Its runs of writes without a rest. */
    struct {
        uint32_t order; /* of the first file of the last one */
        uint64_t hash;
        uint64_t previous_hash;
        int equal; /* how many in a row had the same families */
        bool had_progress;
    } burst;

    uint64_t last_path_hash;
    uint64_t odd_lap_hash; /* of the last save that looked like part of another */
    int64_t unwhole_since_ms;
    uint64_t stepped_family; /* whose earlier files have been seen to go as later ones come */
    uint64_t series_family;  /* whose bare number was taken for a step, since its files recurred */
    struct shape orphan;     /* of a save that the next began to replace before it was whole */
    struct shape doubted;    /* of the last capture, if only a signal keeps it from being whole */
    int quick_writes;        /* of the last path, in a row */
    bool confirmation_is_due;

    /* The script. */
    int64_t sign_ms;
    int64_t trouble_ms;   /* when it last printed a traceback, or 0 */
    int64_t stop_ms;      /* NEVER_MS until it is asked to stop */
    int64_t stop_lead_ms; /* by which it may have heard of that before us */
    int signs;            /* of progress, since the last write */
    bool is_talkative;    /* it showed progress before this save */
};

void save_tracker_init(struct save_tracker *tracker, int64_t fixed_gap_ms, size_t host,
                       size_t hosts);
void save_tracker_done(struct save_tracker *tracker);

/* Takes over the shape of an earlier whole save. */
void save_tracker_learn(struct save_tracker *tracker, struct shape *shape);

/* Whether an earlier whole save had a file of this family. */
bool save_tracker_knows(const struct save_tracker *tracker, const char *path);

void save_tracker_wrote(struct save_tracker *tracker, const struct save_write *write);
void save_tracker_removed(struct save_tracker *tracker, const char *path);

/* The last write of the file was ended by a kill, which was not known when it was seen. */
void save_tracker_cut(struct save_tracker *tracker, const char *path);

/* The file was renamed. With `is_loose`, it has turned out to be part of no save. */
void save_tracker_forget(struct save_tracker *tracker, const char *path, bool is_loose);

void save_tracker_progress(struct save_tracker *tracker, int64_t at_ms);
void save_tracker_stop(struct save_tracker *tracker, int64_t at_ms, int64_t lead_ms);

/* The next write begins another save, whatever its name. */
void save_tracker_close(struct save_tracker *tracker);

/* The open save was under way when a writer died. */
void save_tracker_doubt(struct save_tracker *tracker);

struct save_verdict save_tracker_judge(struct save_tracker *tracker, int64_t now_ms);

/* The last verdict, unless it is EVIDENCE_NEXT_SAVE, which is about the save before. */
struct save_verdict save_tracker_end(struct save_tracker *tracker, enum save_ending ending,
                                     int64_t ended_ms);

/* The caller has done what the verdict says. */
void save_tracker_accept(struct save_tracker *tracker, const struct save_verdict *verdict);

/* Whether the file's present version is not part of the open save. */
bool save_tracker_excludes(const struct save_tracker *tracker, const char *path);

/* How often the file was written again while the rest of the open save was not. */
uint32_t save_tracker_repeats(const struct save_tracker *tracker, const char *path);

/* The size of the largest save so far. */
int64_t save_tracker_usual_bytes(const struct save_tracker *tracker);

/* Whether the script has shown that it has no save under way, by what it did since `since_ms`. */
bool save_tracker_went_on(const struct save_tracker *tracker, int64_t since_ms, int64_t now_ms);

/* Whether the open save, if there is one, has been captured and is whole. */
bool save_tracker_is_settled(const struct save_tracker *tracker);
