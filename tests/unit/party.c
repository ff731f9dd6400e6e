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
                struct mirror_team team)
{
    SCOPED(freep) char *state_dir = xasprintf("%s.state", dir);
    struct mirror_options options = {MIRROR_CHECKPOINTS, "checkpoints", dir, .state_dir = state_dir,
                                     .team = team};
    struct error err;
    party->fault = (struct fault){0};
    progress_init(&party->progress, NEVER_MS);
    assert_ok(
        replica_init(&party->replica, &options, memory_store_open(bucket, &party->fault), &err));
    party->replica.width = 1;
}

void party_done(struct party *party)
{
    replica_done(&party->replica);
}

bool party_commit(struct party *party, struct error *err)
{
    struct replica *replica = &party->replica;
    bool again;
    if (!replica_commits(replica) && !(replica_await(replica, SCAN_LAST, &party->progress, err) &&
                                       replica_claim(replica, &party->progress, err))) {
        return false;
    }
    scanner_refresh(replica->scanner, SCAN_LAST);
    return commit_round(replica, SETTLE_END_CLEAN, &party->progress, &again, err);
}
