#include "party.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "fake_clock.h"
#include "inline_worker.h"
#include "mirror/remote/writer_id.h"
#include "sys/dirwatch.h"
#include "sys/thread.h"
#include "unit.h"

/* The watcher waits this many times between two looks at its folder. */
enum { WAITS_PER_ROUND = 2 };

static struct store *next_store;
static struct party *next_watcher;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
__typeof__(dirwatch_new) __wrap_dirwatch_new;
__typeof__(poll) __real_poll, __wrap_poll;
__typeof__(store_open) __wrap_store_open;
__typeof__(thread_each) __real_thread_each, __wrap_thread_each;
__typeof__(writer_id_judge) __wrap_writer_id_judge;

struct dirwatch *__wrap_dirwatch_new(void)
{
    return NULL;
}

/* Only watchers poll. They wait for the test in place of time and events, or for their halt, which
 * comes by the first descriptor. */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    (void)count;
    (void)timeout_ms;
    static _Thread_local struct party *party;
    party = party ?: TAKE(next_watcher);
    struct pollfd awaited[] = {fds[0], {.fd = party->go, .events = POLLIN}};
    eventfd_t ignored;
    sem_post(&party->parked);
    __real_poll(awaited, ARRAY_LEN(awaited), -1);
    eventfd_read(party->go, &ignored);
    return 0;
}

bool __wrap_store_open(const char *uri, struct store **ret_store, struct error *err)
{
    (void)uri;
    (void)err;
    assert_non_null(next_store);
    *ret_store = TAKE(next_store);
    return true;
}

bool __wrap_thread_each(size_t count, int width, thread_item *work, void *arg, struct error *err)
{
    (void)width;
    return __real_thread_each(count, 1, work, arg, err);
}

enum writer_life __wrap_writer_id_judge(const struct writer_id *writer)
{
    (void)writer;
    return WRITER_UNKNOWN;
}
// NOLINTEND(bugprone-reserved-identifier)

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
    fake_clock_stop();
    /* The kernel stamps files by the real clock, which must never be ahead. */
    fake_clock_advance(DAY_MS);
    return access("/dev/shm", W_OK) == 0 ? setenv("TMPDIR", "/dev/shm", 1) : 0;
}

void party_init(struct party *party, struct bucket *bucket, const char *dir, struct mirror_job job,
                struct save_policy policy)
{
    *party = (struct party){.dir = xstrdup(dir), .go = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    sem_init(&party->parked, 0, 0);
    progress_init(&party->progress, NEVER_MS);
    SCOPED(freep) char *state_dir = xasprintf("%s.state", dir);
    const struct mirror_options options = {.kind = MIRROR_CHECKPOINTS,
                                           .label = "checkpoints",
                                           .dir = dir,
                                           .uri = "s3://memory",
                                           .state_dir = state_dir,
                                           .job = job,
                                           .policy = policy};
    struct error err;
    next_store = memory_store_open(bucket, &party->fault);
    assert_ok(mirror_open(&options, &party->mirror, &err));
}

void party_done(struct party *party)
{
    mirror_free(TAKE(party->mirror));
    free(TAKE(party->dir));
    fd_close(&party->go);
    sem_destroy(&party->parked);
}

bool party_resume(struct party *party, struct error *err)
{
    next_watcher = party;
    party->is_watching = mirror_resume(party->mirror, &party->progress, err);
    if (party->is_watching) {
        sem_wait(&party->parked);
    }
    return party->is_watching;
}

bool party_finish(struct party *party, enum save_ending ending, struct error *err)
{
    /* A flush that fails leaves a copy of its state in Spotter's home. */
    SCOPED(freep) char *home = xasprintf("%s.home", party->dir);
    setenv("SPOTTER_HOME", home, 1);
    party->is_watching = false;
    return mirror_finish(party->mirror, &(struct mirror_ending){.how = ending}, &party->progress,
                         err);
}

void party_tick(struct party *parties, size_t count, int64_t duration_ms)
{
    fake_clock_advance(duration_ms);
    for (struct party *party = parties; party < parties + count; party++) {
        for (int waits = 0; party->is_watching && waits < WAITS_PER_ROUND; waits++) {
            eventfd_write(party->go, 1);
            sem_wait(&party->parked);
        }
    }
    inline_worker_run();
}
