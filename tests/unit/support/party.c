#include "party.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "mirror/commit.h"
#include "unit.h"

static void drop_line(enum log_level level, const char *line, void *arg)
{
    (void)level;
    (void)line;
    (void)arg;
}

int party_setup(void **state)
{
    (void)state;
    log_redirect(drop_line, NULL);
    return access("/dev/shm", W_OK) == 0 ? setenv("TMPDIR", "/dev/shm", 1) : 0;
}

void party_init(struct party *party, struct bucket *bucket, const char *dir,
                struct mirror_hosts group)
{
    SCOPED(freep) char *state_dir = xasprintf("%s.state", dir);
    struct mirror_options options = {MIRROR_CHECKPOINTS, "checkpoints", dir, .state_dir = state_dir,
                                     .group = group};
    struct error err;
    party->fault = (struct fault){0};
    progress_init(&party->progress, NEVER_MS);
    assert_ok(
        mirror_state_init(&party->core, &options, memory_store_open(bucket, &party->fault), &err));
    party->core.width = 1;
}

void party_done(struct party *party)
{
    mirror_state_done(&party->core);
}

bool party_commit(struct party *party, struct error *err)
{
    struct mirror_state *core = &party->core;
    bool again;
    if (!mirror_state_commits(core) &&
        !(mirror_state_await(core, SCAN_LAST, &party->progress, err) &&
          mirror_state_lock(core, &party->progress, err))) {
        return false;
    }
    scanner_refresh(core->scanner, SCAN_LAST);
    return commit_round(core, SETTLE_END_CLEAN, &party->progress, &again, err);
}
