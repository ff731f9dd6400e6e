#include "mirror/watch/watcher.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/fs.h"
#include "base/str.h"
#include "mirror/watch/relocate.h"
#include "sys/thread.h"

#define GATE_EVERY_MS (2 * SECOND_MS)
#define GATE_WAIT_MS (5 * SECOND_MS)

enum {
    TICK_MS = 20,
    WAITING_TICK_MS = 250,
    CALM_TICK_MS = 1000,
    REST_FACTOR = 8, /* the thread rests this many times as long as a round took */
    LONGEST_REST_MS = 250,
    GATE_HOLD_MS = 1000,
    STOP_WAIT_MS = 500,
};

struct signs {
    int64_t started_ns;
    int64_t first_progress_ms;
    int64_t progress_ms[2]; /* the last two */
    int64_t trouble_ms;
    bool is_loss_nan;
    bool is_stopping;
    int64_t stop_lead_ms;
};

struct watcher {
    struct capturer *capturer;
    bool searches;
    int wake; /* an eventfd */
    pthread_t thread;
    bool is_running;
    _Atomic int64_t halted_ms;
    atomic_bool has_seen_stop;

    /* The thread's own. */
    struct relocation relocation;
    struct save_verdict verdict;
    int64_t flushed_ms;
    int64_t gated_ms;
    int64_t gate_wanted_ms;

    pthread_mutex_t lock; /* guards these */
    struct signs signs;
    struct watcher_status status;
};

struct watcher *watcher_new(struct capturer *capturer, bool searches)
{
    struct watcher *watcher = xmalloc(sizeof(*watcher));
    *watcher = (struct watcher){.capturer = capturer,
                                .searches = searches,
                                .wake = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .status.since_ms = NEVER_MS};
    return watcher;
}

static struct signs read_signs(struct watcher *watcher)
{
    pthread_mutex_lock(&watcher->lock);
    const struct signs signs = watcher->signs;
    pthread_mutex_unlock(&watcher->lock);
    return signs;
}

static void pass_on_signs(struct watcher *watcher, const struct signs *signs)
{
    struct settle *settle = &watcher->capturer->folder->settle;
    for (size_t i = 0; i < ARRAY_LEN(signs->progress_ms); i++) {
        settle_progress(settle, signs->progress_ms[i]);
    }
    settle_trouble(settle, signs->trouble_ms);
    watcher->capturer->is_loss_nan = signs->is_loss_nan;
}

static void search(struct watcher *watcher, const struct signs *signs, enum save_likeness likeness,
                   int64_t now_ms)
{
    struct relocation *relocation = &watcher->relocation;
    relocation->search.started_ns = signs->started_ns;
    if (!relocation->search.trained_ns && signs->first_progress_ms &&
        signs->progress_ms[1] - signs->first_progress_ms >= SAVE_PROGRESS_MS) {
        relocation->search.trained_ns = clock_file_ns();
    }
    if (watcher->searches && signs->started_ns) {
        relocate(relocation, watcher->capturer->folder, likeness, now_ms);
    }
}

/* Only the thread that publishes the status may ask. */
static bool may_have_strays(const struct watcher *watcher)
{
    return watcher->capturer->folder->state.record.base && watcher->relocation.search.started_ns &&
           !watcher->status.has_written;
}

/* A writer that begins each save as it ends the last is held at the next one's first file, for as
 * long as it takes to find the folder at rest. */
static void keep_gate(struct watcher *watcher, int64_t now_ms)
{
    struct watched *folder = watcher->capturer->folder;
    if (folder->gate && !watcher->gate_wanted_ms && snapshot_is_wanted(folder->gate)) {
        watcher->gate_wanted_ms = now_ms;
    }
    if (folder->gate && (watcher->gate_wanted_ms ? now_ms - watcher->gate_wanted_ms >= GATE_HOLD_MS
                                                 : now_ms - watcher->gated_ms >= GATE_WAIT_MS)) {
        watched_open_gate(folder);
    }
    if (folder->gate_path) {
        return;
    }
    if (watcher->verdict.is_restless && folder->settle.tracker.shapes.len > 0 &&
        now_ms - watcher->gated_ms >= GATE_EVERY_MS) {
        watched_close_gate(folder);
        watcher->gated_ms = folder->gate ? now_ms : now_ms - GATE_EVERY_MS + WAITING_TICK_MS;
        watcher->gate_wanted_ms = 0;
    }
}

/* Tells the other hosts whether a part is to be expected from this one. */
static void answer_hosts(struct watcher *watcher, int64_t now_ms)
{
    struct capturer *capturer = watcher->capturer;
    struct committer_status status;
    committer_status(capturer->committer, &status);
    host_news_answer(&capturer->news, &capturer->folder->settle, status.question,
                     uploader_status(capturer->saves).is_busy, now_ms);
    committer_tell(capturer->committer, &capturer->news.seat);
}

static bool is_late(struct watched *folder, const struct node *node)
{
    if (node->seen.type != ENTRY_FILE || node->problem) {
        return node->problem != NULL;
    }
    return node_is_member(node) && folder->has_saves
               ? settle_tracks(&folder->settle, node->path)
               : node->seen.version.size > 0 && !node->is_companion &&
                     !(node->is_held_open && node->habit.kind == HABIT_LINGERING);
}

void watcher_publish(struct watcher *watcher)
{
    struct watched *folder = watcher->capturer->folder;
    struct watcher_status status = {.since_ms = NEVER_MS,
                                    .is_loss_nan = watcher->capturer->is_loss_nan};
    const struct node *oldest = NULL;
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        if (is_late(folder, node)) {
            status.bytes += node->seen.type == ENTRY_FILE ? node->seen.version.size : 0;
            oldest = node->since_ms < status.since_ms ? node : oldest;
            status.since_ms = MIN(status.since_ms, node->since_ms);
        }
    }
    const struct node *problem = watched_find_problem(folder);
    SCOPED(freep)
    char *reason = problem ? watched_describe(folder, problem->path, problem->problem)
                   : oldest && oldest->habit.is_open && !oldest->habit.is_sure
                       ? watched_describe(folder, oldest->path, "is still being written")
                   : watcher->verdict.reason
                       ? watched_describe(folder, watcher->verdict.path, watcher->verdict.reason)
                       : NULL;
    watcher->verdict.reason = NULL;
    snprintf(status.reason, sizeof(status.reason), "%s", reason ?: "");
    snprintf(status.place, sizeof(status.place), "%s", folder->state.record.place.folder ?: "");
    snprintf(status.stray, sizeof(status.stray), "%s", watcher->relocation.stray ?: "");
    status.is_problem = problem != NULL;
    pthread_mutex_lock(&watcher->lock);
    status.has_written =
        watcher->status.has_written ||
        folder->settle.tracker.files.by_path.len + folder->settle.occasional.files.by_path.len > 0;
    watcher->status = status;
    pthread_mutex_unlock(&watcher->lock);
}

/* A write through a memory map raises no event, so a save of no known shape may lack one. */
static struct save_verdict weigh(struct watcher *watcher, int64_t now_ms)
{
    struct watched *folder = watcher->capturer->folder;
    const struct save_verdict verdict = settle_judge(&folder->settle, now_ms);
    if (verdict.action != SAVE_CAPTURE || verdict.evidence == EVIDENCE_SHAPE) {
        return verdict;
    }
    scanner_refresh(folder->scanner, SCAN_NOW);
    if (folder->tree.touched.len == 0) {
        return verdict;
    }
    watched_look(folder, now_ms);
    return settle_judge(&folder->settle, now_ms);
}

static void judge(struct watcher *watcher, int64_t now_ms)
{
    struct settle *settle = &watcher->capturer->folder->settle;
    do {
        watcher->verdict = weigh(watcher, now_ms);
    } while (watcher->verdict.action != SAVE_WAIT &&
             capturer_act(watcher->capturer, &watcher->verdict, false, now_ms) &&
             watcher->verdict.evidence == EVIDENCE_NEXT_SAVE);
    keep_gate(watcher, now_ms);
    if (settle->tracker.counts_saves) {
        answer_hosts(watcher, now_ms);
    }
}

static void do_round(struct watcher *watcher)
{
    struct capturer *capturer = watcher->capturer;
    struct watched *folder = capturer->folder;
    const struct signs signs = read_signs(watcher);
    bool sees_stop = signs.is_stopping && !watcher->has_seen_stop;
    pass_on_signs(watcher, &signs);
    watcher->relocation.due_ms = sees_stop ? 0 : watcher->relocation.due_ms;
    scanner_refresh(folder->scanner, sees_stop ? SCAN_FRESH : SCAN_DUE);
    int64_t now_ms = clock_now_ms();
    if (watcher->halted_ms) {
        return; /* what was last seen of a live writer is evidence */
    }
    watched_look(folder, now_ms);
    search(watcher, &signs, SAVE_LIKELY, now_ms);
    if (folder->tree.touched.len > 0) {
        watched_look(folder, now_ms);
        pass_on_signs(watcher, &signs);
    }
    if (sees_stop) {
        settle_stop(&folder->settle, now_ms + 1, signs.stop_lead_ms);
        clock_sleep_ms(1);
        watcher->has_seen_stop = true;
    }
    capturer_take_back(capturer, now_ms);
    if (folder->has_saves) {
        judge(watcher, now_ms);
    }
    capturer_take_loose(capturer, now_ms);
    watcher_publish(watcher);
    if (may_have_strays(watcher)) {
        relocation_watch_strays(&watcher->relocation, folder, now_ms);
    }
    if (now_ms - watcher->flushed_ms >= SECOND_MS) {
        watcher->flushed_ms = now_ms;
        sync_state_flush(&folder->state);
        sync_state_show_life(&folder->state);
    }
}

static void rest(const struct watcher *watcher, int events, int64_t duration_ms)
{
    struct pollfd fds[] = {{.fd = watcher->wake, .events = POLLIN},
                           {.fd = events, .events = POLLIN}};
    poll(fds, ARRAY_LEN(fds), (int)MAX(duration_ms, 0));
}

/* How long it may sleep if no event comes. */
static int64_t calm_ms(const struct watcher *watcher)
{
    const struct watched *folder = watcher->capturer->folder;
    const struct save_tracker *tracker = &folder->settle.tracker;
    int64_t now_ms = clock_now_ms();
    bool is_settled = settle_is_settled(&folder->settle);
    int64_t written_ms = MAX(tracker->written_ms, folder->settle.occasional.written_ms);
    int64_t tick_ms = folder->gate || (!is_settled && now_ms - written_ms < 2 * SAVE_REST_MS) ? 0
                      : !is_settled || tracker->is_provisional || folder->tree.pending.len > 0
                          ? WAITING_TICK_MS
                          : CALM_TICK_MS;
    return MIN(tick_ms, scanner_due_ms(folder->scanner) - now_ms);
}

static void *watch(void *arg)
{
    struct watcher *watcher = arg;
    for (int64_t waited_ms = 0; !watcher->halted_ms;) {
        int64_t cpu_ms = clock_thread_cpu_ms();
        do_round(watcher);
        int64_t pause_ms = MIN(REST_FACTOR * (clock_thread_cpu_ms() - cpu_ms), LONGEST_REST_MS);
        /* A wait for events counts towards the tick, so a folder at rest wakes us only once. */
        rest(watcher, -1, MAX(TICK_MS - waited_ms, pause_ms));
        int64_t began_ms = clock_now_ms();
        rest(watcher, scanner_events(watcher->capturer->folder->scanner), calm_ms(watcher));
        waited_ms = clock_now_ms() - began_ms;
        eventfd_t count;
        eventfd_read(watcher->wake, &count);
    }
    watched_open_gate(watcher->capturer->folder);
    return NULL;
}

bool watcher_start(struct watcher *watcher, struct error *err)
{
    watcher->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (watcher->wake < 0) {
        return error_errno(err, errno, "watch %s", watcher->capturer->folder->dir);
    }
    watcher->is_running = true;
    watcher->thread = thread_start(watch, watcher);
    return true;
}

void watcher_note_start(struct watcher *watcher, int64_t started_ns)
{
    pthread_mutex_lock(&watcher->lock);
    watcher->signs.started_ns = started_ns;
    pthread_mutex_unlock(&watcher->lock);
}

void watcher_note(struct watcher *watcher, enum script_sign sign)
{
    int64_t now_ms = clock_now_ms();
    pthread_mutex_lock(&watcher->lock);
    struct signs *signs = &watcher->signs;
    switch (sign) {
    case SCRIPT_SIGN_PROGRESS:
        signs->first_progress_ms = signs->first_progress_ms ?: now_ms;
        /* What is printed in one breath is one sign. */
        if (now_ms - signs->progress_ms[1] >= SAVE_REST_MS) {
            signs->progress_ms[0] = TAKE_AND_SET(signs->progress_ms[1], now_ms);
        }
        break;
    case SCRIPT_SIGN_TROUBLE:
        signs->trouble_ms = now_ms;
        break;
    case SCRIPT_SIGN_FINITE_LOSS:
    case SCRIPT_SIGN_NAN_LOSS:
        watcher->status.is_loss_nan = signs->is_loss_nan = sign == SCRIPT_SIGN_NAN_LOSS;
        break;
    }
    pthread_mutex_unlock(&watcher->lock);
}

void watcher_note_stop(struct watcher *watcher, int64_t lead_ms)
{
    pthread_mutex_lock(&watcher->lock);
    bool is_first = !TAKE_AND_SET(watcher->signs.is_stopping, true);
    watcher->signs.stop_lead_ms = is_first ? lead_ms : watcher->signs.stop_lead_ms;
    pthread_mutex_unlock(&watcher->lock);
    eventfd_write(watcher->wake, 1);
    for (int waited_ms = 0;
         is_first && waited_ms < STOP_WAIT_MS && !watcher->has_seen_stop && !watcher->halted_ms;
         waited_ms++) {
        clock_sleep_ms(1);
    }
}

int64_t watcher_halt(struct watcher *watcher)
{
    atomic_compare_exchange_strong(&watcher->halted_ms, &(int64_t){0}, clock_now_ms());
    eventfd_write(watcher->wake, 1);
    return watcher->halted_ms;
}

void watcher_stop(struct watcher *watcher)
{
    int64_t halted_ms = watcher_halt(watcher);
    if (!TAKE_AND_SET(watcher->is_running, false)) {
        return;
    }
    pthread_join(watcher->thread, NULL);
    const struct signs signs = read_signs(watcher);
    pass_on_signs(watcher, &signs);
    if (signs.is_stopping) {
        settle_stop(&watcher->capturer->folder->settle, halted_ms + 1, 0);
    }
}

void watcher_search_again(struct watcher *watcher, bool has_completed)
{
    const struct signs signs = read_signs(watcher);
    watcher->relocation.due_ms = 0;
    search(watcher, &signs, has_completed ? SAVE_NAMED : SAVE_LIKELY, watcher->halted_ms);
}

void watcher_warn_of_strays(struct watcher *watcher, bool has_completed)
{
    watcher_publish(watcher);
    if (may_have_strays(watcher)) {
        relocation_find_stray(&watcher->relocation, watcher->capturer->folder,
                              has_completed ? SAVE_NAMED : SAVE_POSSIBLE);
    }
}

void watcher_free(struct watcher *watcher)
{
    if (watcher) {
        watcher_stop(watcher);
        fd_close(&watcher->wake);
        relocation_done(&watcher->relocation);
        free(watcher);
    }
}

void watcher_status(struct watcher *watcher, struct watcher_status *ret_status)
{
    pthread_mutex_lock(&watcher->lock);
    *ret_status = watcher->status;
    pthread_mutex_unlock(&watcher->lock);
}
