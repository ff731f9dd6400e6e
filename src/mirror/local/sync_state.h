/* sync_state: remembers what this folder has held, on this machine, from one mirror to the next.
 * Losing it is safe: files are then compared by content, and nothing is deleted from the store. So
 * a failure to write it is only a warning. One thread at a time uses it. */
#pragma once

#include "mirror/local/file_tree.h"
#include "mirror/local/own_files.h"
#include "mirror/local/save_place.h"
#include "mirror/remote/seat.h"

/* A version that was restored, or captured for the part `serial`. */
struct held_file {
    struct file_status status;
    enum habit habit;
    int64_t serial;
    int64_t batch;
    int64_t removed; /* the serial of the part that deletes it; or 0 */
};

struct sync_record {
    uint32_t run; /* that the serials are of */
    size_t host;
    size_t hosts;      /* 0 if the folder has had no seat */
    int64_t stored[2]; /* the serial of the last part of each kind that is known to be committed */

    /* The last capture that was whole. */
    struct {
        int64_t serial;
        int64_t batch;
        int64_t files; /* of that batch */
        bool is_loss_nan;
        struct marks marks;
    } whole;

    enum seat_state script; /* SEAT_TAKEN while one runs, and SEAT_EMPTY if none has */
    int64_t died_ns;        /* when it ended abnormally, by clock_wall_ns; or 0 */
    bool is_in_doubt;       /* its machine has gone down meanwhile */

    char *base; /* below which `place` is */
    struct save_place place;
    struct own_files own;
};

struct sync_state {
    struct sync_record record;
    struct map files; /* struct held_file, by path */
    bool is_known;    /* an earlier mirror of this folder has left it */
    bool has_given_up_files;

    int lock;
    char *path;
    char *dir;
    char *uri;
    char *identity; /* that of the file on disk; NULL if it has to be written afresh */
    char *record_text;
    size_t lines;
    struct buf notes;
    bool has_warned;
};

/* Creates `state_dir`, locks it and reads it; ERROR_CONFLICT if another process has it. The state
 * of another folder or prefix counts as empty. A script that is still noted as running has died. */
bool sync_state_open(struct sync_state *state, const char *state_dir, const char *dir,
                     const char *uri, struct error *err);
void sync_state_done(struct sync_state *state);

/* Forgets all files, and all of the record but the place. */
void sync_state_reset(struct sync_state *state);

/* NULL forgets the path. Notes, and changes of the record, last once they are flushed. */
void sync_state_note(struct sync_state *state, const char *path, const struct held_file *file);
void sync_state_flush(struct sync_state *state);

/* From now on, a stored file that is missing has been moved away by us, and was not deleted. */
bool sync_state_give_up_files(struct sync_state *state, struct error *err);

/* Tells this boot of the machine from every other. */
const char *sync_state_boot_id(void);

/* Call every second while a script runs, so that the time of a death is known. */
void sync_state_show_life(const struct sync_state *state);

/* Leaves a copy in another state folder. */
void sync_state_export(const struct sync_state *state, const char *state_dir);
