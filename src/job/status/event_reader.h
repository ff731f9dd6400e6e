/* trail: the event files of one attempt's hosts, read as they grow. It keeps no file open, so that
 * it does for any number of hosts, and sees what other machines write over NFS. */
#pragma once

#include "job/record/job.h"
#include "job/status/merge_hosts.h"

struct trail {
    struct job *job; /* its state takes in what the events tell */
    struct tally tally;
    int64_t *offsets;
    int64_t heard_ms;
    bool heard; /* these two are set here, and cleared by the owner */
    bool changed;
    bool complained;
};

/* For the job's current attempt. */
void trail_init(struct trail *trail, struct job *job);
void trail_done(struct trail *trail);

void trail_read(struct trail *trail);

/* Reads the host's last events, then as tally_gone. */
void trail_gone(struct trail *trail, size_t host, const char *how);

/* How long to wait before the next read. */
int64_t trail_tick_ms(const struct trail *trail);
