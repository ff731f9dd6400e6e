/* dirwatch: gives hints, from inotify, that the names in a folder have changed. Events can be lost
 * and some writes raise none, so a user must also look for itself. One thread at a time. */
#pragma once

#include <stdbool.h>

enum dirwatch_event {
    DIRWATCH_CREATED,
    DIRWATCH_MOVED_IN,
    DIRWATCH_WRITTEN,
    DIRWATCH_CLOSED,  /* by a writer */
    DIRWATCH_TOUCHED, /* removed, moved away, or given other attributes */
};

/* `folder` is the tag that the folder was last added with. */
typedef void dirwatch_callback(const char *folder, const char *name, enum dirwatch_event event,
                               void *arg);

struct dirwatch;

/* NULL if the system has no instance to give. */
struct dirwatch *dirwatch_new(void);
void dirwatch_free(struct dirwatch *watch);

/* Readable while events wait. */
int dirwatch_fd(const struct dirwatch *watch);

/* Watches one folder, not those below it, until it is removed. False at the system's limit. */
bool dirwatch_add(struct dirwatch *watch, const char *path, const char *tag);

/* Hands over the waiting events. Returns false if some were lost. */
bool dirwatch_read(struct dirwatch *watch, dirwatch_callback *callback, void *arg);

/* Whether `fd` is on a file system that other machines write to, unseen by this kernel. */
bool dirwatch_is_remote(int fd);
