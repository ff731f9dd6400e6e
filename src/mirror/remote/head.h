/* head: holds the one object of a prefix that changes: its saves, and the run that is writing to
 * it. It is replaced with If-Match, so one request commits, and a writer that has been replaced
 * cannot. No I/O. docs/internals/formats.md describes the format. */
#pragma once

#include "mirror/remote/seat.h"

enum { HEAD_MAX_HOSTS = 4096, HEAD_DEFAULT_KEEP = 3 };

enum save_state { SAVE_STATE_WHOLE, SAVE_STATE_UNFINISHED, SAVE_STATE_NAN };

const char *save_state_name(enum save_state state);

struct save {
    int64_t number;
    int64_t time_ms;
    enum save_state state;
    char *note; /* the evidence that it is whole, or why there is none */
    int64_t bytes;
    int64_t files;
    struct journal journal;
    char *folder; /* as in save_place.h */

    char *job;
    int64_t run; /* the number of the run that made it; 0 for a save that was adopted */
    size_t hosts;
    int64_t pause_ms;     /* the longest inside that run's saves */
    struct marks writers; /* by family: how many of the hosts wrote it */
    bool is_provisional;  /* a crash may yet show that it is unfinished */
    bool is_final;        /* its job completed */
    char *failed_for;     /* the job that failed while loading it, or NULL */
};

void save_done(struct save *save);

/* One attempt of a job, or one `sync`, with a seat for each of its hosts. */
struct run {
    int64_t number; /* 0 if the prefix has none */
    uint32_t id;    /* starts the names of its objects */
    char *job;
    int64_t attempt;
    int64_t keep;
    bool keeps_final;
    int64_t start;       /* the number of the save that it began with; 0 for none */
    struct journal base; /* what the seats' parts are laid over */
    char *folder;        /* that the base is of */
    int64_t unfinished;  /* the number of the save that those parts make; 0 if there is none */
    VEC(struct seat) seats;
    /* When a family of files is new, each host that lacks it is asked to say that it has gone
     * on. */
    struct marks questions; /* by family: the number of its question */
    struct marks writers;   /* as in the save that it began with */
};

void run_done(struct run *run);
int64_t run_last_question(const struct run *run);
bool run_is_over(const struct run *run);

/* All zeros is an empty one. */
struct head {
    int64_t turn; /* counts the writes, so that no two heads are alike */
    bool is_old;  /* it was read from an earlier format */
    struct writer_id writer;
    int64_t last_number;     /* of a save */
    VEC(struct save) saves;  /* oldest first */
    struct journal loose;    /* the files that are part of no save */
    char *loose_folder;      /* that they are of */
    struct journal plain[2]; /* the save and the loose files that the plain copy last was */
    bool is_untidy;          /* the writer has yet to bring the plain copy up to date */
    /* A writer was replaced while it was tidying, and until this wall time a copy of its may still
     * land on a plain object. It is in the past after a refused copy, and 0 once a later pass has
     * made all plain objects anew. */
    int64_t late_copy_ms;
    struct run run;
};

void head_done(struct head *head);
void head_format(const struct head *head, struct buf *out);
struct head head_copy(const struct head *head);

/* Whether the two have the same saves, in the same states, and the same loose files. */
bool head_has_same_files(const struct head *a, const struct head *b);

void head_replace_writer(struct head *head, const struct writer_id *writer, int64_t wall_ms);

/* The loose files that go with a save, which may be NULL. */
const struct journal *head_loose_files(const struct head *head, const struct save *save);

/* A format before 3 has one commit, which becomes the first save, and may have some hosts' parts of
 * another, which become an unfinished one. Their records are in the head itself. */
enum { HEAD_OLD_SAVES = 2 };

/* Fills an empty head, and for an earlier format the empty `old_records`. A newer format is
 * ERROR_INVALID. */
bool head_parse(struct head *head, const char *text, size_t len,
                struct manifest old_records[HEAD_OLD_SAVES], struct error *err);
