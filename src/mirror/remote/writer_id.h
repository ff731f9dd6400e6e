/* writer_id: names a process that writes to a prefix, and tells whether it is still alive. */
#pragma once

#include "base/json.h"
#include "store/store.h"

struct writer_id {
    char id[24]; /* "" for nobody */
    char host[72];
    char pid_space[80]; /* where `pid` has its meaning: the boot and the pid namespace */
    int64_t pid;
    int64_t started; /* in clock ticks since that boot */
};

/* This process, with a new id. */
struct writer_id writer_id_new(void);

/* As the object's "writer", if it has an id. */
void writer_id_format(const struct writer_id *writer, json_t *object);
void writer_id_parse(struct writer_id *writer, const json_t *object);

/* Only a writer on this machine can be judged. This process counts as dead: the id is that of an
 * earlier mirror, which could not leave. */
enum writer_life { WRITER_DEAD, WRITER_UNKNOWN, WRITER_ALIVE };
enum writer_life writer_id_judge(const struct writer_id *writer);

/* Fails with ERROR_CONFLICT: "another writer DEED PREFIX". */
bool writer_id_refuse(const struct store *store, const struct writer_id *other, const char *deed,
                      struct error *err);
