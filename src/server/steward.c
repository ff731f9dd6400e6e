#include "server/steward.h"

#include <semaphore.h>
#include <time.h>

#include "sys/thread.h"

enum { REST_MS = 250 };

struct steward {
    const struct server_config *config;
    steward_round *round;
    sem_t dismissal;
    pthread_t thread;
};

static bool rest(struct steward *steward)
{
    int64_t until_ms = clock_wall_ms() + REST_MS;
    const struct timespec until = {until_ms / SECOND_MS, until_ms % SECOND_MS * MILLISECOND_NS};
    return sem_timedwait(&steward->dismissal, &until) < 0;
}

static void *work(void *arg)
{
    struct steward *steward = arg;
    SCOPED(db_freep) struct db *db = NULL;
    do {
        struct error told_to_every_caller;
        if (db || db_open(&db, &told_to_every_caller)) {
            steward->round(steward->config, db);
        }
    } while (rest(steward));
    return NULL;
}

struct steward *steward_start(const struct server_config *config, steward_round *round)
{
    struct steward *steward = xmalloc(sizeof(*steward));
    *steward = (struct steward){config, .round = round};
    sem_init(&steward->dismissal, 0, 0);
    steward->thread = thread_start(work, steward);
    return steward;
}

void steward_free(struct steward *steward)
{
    sem_post(&steward->dismissal);
    pthread_join(steward->thread, NULL);
    sem_destroy(&steward->dismissal);
    free(steward);
}
