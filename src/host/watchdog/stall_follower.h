/* watch_delegate: the part of a watch that speaks with the council (council.h).
 * All but delegate_new accept NULL, which stands for a job of one host. */
#pragma once

#include "host/watchdog/stall_leader.h"
#include "observe/stall/stall_timer.h"

struct delegate_calls {
    void (*on_news)(int64_t progress_ms, void *arg); /* when any host last showed progress */
    loop_callback *on_look;                          /* wants delegate_looked */
    loop_callback *on_survey;                        /* wants delegate_surveyed */
    void (*on_verdict)(const json_t *report, void *arg);
};

struct delegate;

/* Returns NULL if the options have no crew. `calls` must outlive it. */
struct delegate *delegate_new(const struct watch_options *options,
                              const struct delegate_calls *calls, void *arg);
void delegate_free(struct delegate *delegate);

/* Whether the council is there to judge for this host. */
bool delegate_is_heard(const struct delegate *delegate);

/* States only advance. */
void delegate_enter(struct delegate *delegate, enum council_state state);

/* This host's own signs of life; 0 is none. They are sent by delegate_tick, now and then. */
void delegate_note(struct delegate *delegate, int64_t progress_ms, int64_t active_ms);
void delegate_tick(struct delegate *delegate, const struct stall *stall);

/* Each does nothing unless the council has asked. `processes` is as in stacks.h, and `empty` says
 * that none is left. `finisher` is as diagnoser_finisher. `note` may be NULL. */
void delegate_looked(struct delegate *delegate, bool spinning, const struct strv *notes);
void delegate_surveyed(struct delegate *delegate, const json_t *processes, bool empty, int finisher,
                       const char *note);

/* Tells the council of the end, and adds to the diagnosis, which is NULL if there is none: its time
 * goes by the leader's clock, and it says where the script was if that has lately been surveyed. */
void delegate_conclude(struct delegate *delegate, bool completed, json_t *diagnosis);
