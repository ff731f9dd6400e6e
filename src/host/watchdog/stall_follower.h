/* stall_follower: reports one host's activity to the stall leader (stall_leader.h), and hears its
 * verdict. All but stall_follower_new accept NULL, which stands for a job of one host. */
#pragma once

#include "host/watchdog/stall_leader.h"
#include "observe/stall/stall_timer.h"

struct stall_follower_calls {
    void (*on_news)(int64_t progress_ms, void *arg); /* when any host last showed progress */
    loop_callback *on_look;                          /* wants stall_follower_looked */
    loop_callback *on_survey;                        /* wants stall_follower_surveyed */
    void (*on_verdict)(const json_t *report, void *arg);
};

struct stall_follower;

/* Returns NULL if the options have no peer group. `calls` must outlive it. */
struct stall_follower *stall_follower_new(const struct watchdog_options *options,
                                          const struct stall_follower_calls *calls, void *arg);
void stall_follower_free(struct stall_follower *follower);

/* Whether the stall leader is there to judge for this host. */
bool stall_follower_is_heard(const struct stall_follower *follower);

/* States only advance. */
void stall_follower_enter(struct stall_follower *follower, enum stall_leader_state state);

/* This host's own signs of life; 0 is none. They are sent by stall_follower_tick, now and then. */
void stall_follower_note(struct stall_follower *follower, int64_t progress_ms, int64_t active_ms);

/* Also passes on the timer's pace and repeated signs, and gives it the pace of the whole job. */
void stall_follower_tick(struct stall_follower *follower, struct stall_timer *stall);

/* Each does nothing unless the stall leader has asked. `processes` is as in stacks.h, and `empty`
 * says that none is left. `finisher` is as diagnoser_finisher. `note` may be NULL. */
void stall_follower_looked(struct stall_follower *follower, bool spinning,
                           const struct strv *notes);
void stall_follower_surveyed(struct stall_follower *follower, const json_t *processes, bool empty,
                             int finisher, const char *note);

/* Tells the stall leader of the end, and adds to the diagnosis, which is NULL if there is none: its
 * time goes by the leader's clock, and it says where the script was if that has lately been
 * surveyed. */
void stall_follower_conclude(struct stall_follower *follower, bool completed, json_t *diagnosis);
