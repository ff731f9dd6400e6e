/* file_habit: tells, from how a file changes, whether it belongs to saves or is stored on a
 * schedule of its own. Pure; times are monotonic. */
#pragma once

#include "mirror/local/file_content.h"
#include "mirror/remote/manifest.h"

/* All zeros for a file that has not been seen. */
struct file_habit {
    enum habit kind;
    bool is_sure;    /* its behaviour has borne `kind` out, so that it may be stored as such */
    bool is_open;    /* for writing */
    bool was_log;    /* it was taken for one while it was open, and has just been closed */
    bool was_closed; /* with content that was no log's */
    int64_t growths;
    int64_t ticks;    /* rewrites in a row with no save between them */
    int64_t since_ms; /* when it was opened, or began to grow */
    int64_t changed_ms;
    int64_t size;     /* at its last close */
    int64_t odometer; /* at its last write */
};

struct habit_facts {
    const char *path;
    const struct file_content *content;
    int64_t now_ms;
    bool is_open;
    bool is_unchanged;   /* it has only been opened or closed */
    bool is_mapped;      /* a stored file is open, and has changed with no event or new size */
    bool is_known;       /* an earlier save had a file of its family */
    uint32_t repeats;    /* see save_tracker_repeats */
    int64_t usual_bytes; /* of a save */
    int64_t odometer;    /* the bytes of all saves' files so far */
};

/* The file has been written, or opened or closed for writing. */
void file_habit_note(struct file_habit *habit, const struct habit_facts *facts);

/* The file is still open. `is_passed` says that another file was finished just now, and
 * `is_outlasted` that the save after its own has begun. */
void file_habit_review(struct file_habit *habit, const struct habit_facts *facts, bool is_passed,
                       bool is_outlasted);
