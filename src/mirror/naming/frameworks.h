/* frameworks: lists how frameworks name and mark their saves. Pure.
 *
 * What is here only hastens a save or holds it back. A save that no row describes is just as
 * safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where a restore downloads to, inside the folder, until all is verified. */
#define FRAMEWORKS_RESTORE_DIR ".spotter-restore"

/* What one file's path says. Each mask has a bit for each framework. */
struct framework_signs {
    uint8_t needs_marker; /* the framework always writes its marker after this file */
    uint8_t is_marker;
    bool may_come_late; /* the script may train on while the marker is yet to come */
    bool is_last;       /* nothing of the save comes after this marker */
    bool is_temporary;  /* it is renamed once it is complete */
};

/* With `is_first_host` false, a marker that only the first host writes is not needed. */
struct framework_signs frameworks_signs(const char *path, bool is_first_host);

/* The order in which a save's files should appear to other tools. */
enum save_role { ROLE_DATA, ROLE_MARKER, ROLE_POINTER, ROLE_COUNT };
enum save_role frameworks_role(const char *path);

/* A file that only some saves have, such as the best model so far. */
bool frameworks_is_occasional(const char *path);

bool frameworks_is_log(const char *path);

/* A file whose name may be that of a log or a lock, which a script keeps open for good. */
bool frameworks_stays_open(const char *path);

/* Paths that go in neither direction. */
bool frameworks_is_ignored(const char *path);
