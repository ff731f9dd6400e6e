/* event_reader: reads the event files of one attempt's hosts as they grow. It keeps no file open,
 * so that it does for any number of hosts, and sees what other machines write over NFS. */
#pragma once

#include "job/record/job.h"
#include "job/status/merge_hosts.h"

struct event_reader {
    struct job *job; /* its state takes in what the events tell */
    struct merge_hosts merged;
    int64_t *offsets;
    int64_t heard_ms;
    bool heard; /* these two are set here, and cleared by the owner */
    bool changed;
    bool complained;
};

/* For the job's current attempt. */
void event_reader_init(struct event_reader *events, struct job *job);
void event_reader_done(struct event_reader *events);

void event_reader_read(struct event_reader *events);

/* Reads the host's last events, then as merge_hosts_gone. */
void event_reader_gone(struct event_reader *events, size_t host, const char *how);

/* How long to wait before the next read. */
int64_t event_reader_tick_ms(const struct event_reader *events);
