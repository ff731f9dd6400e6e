#include "job/abroad/keeper_abroad.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/backends.h"
#include "backend/core/backend_cluster.h"
#include "backend/core/last_word.h"
#include "backend/stream/file_feed.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "job/keeper/keeper.h"
#include "job/record/job.h"
#include "job/record/spawn_detached.h"
#include "spec/layout.h"
#include "sys/lock.h"
#include "sys/worker.h"

#define ORDERS_MAX_BYTES (4 * MIB)
#define COMMANDS_MAX_BYTES MIB
#define COMMANDS_EVERY_MS SECOND_MS

/* A keeper whose head has not changed for so long is taken for dead. */
#define TAKEOVER_MS (4 * STREAM_BEAT_MS)

/* The cluster starts a host that has failed again, and the relay reads why it did. */
#define FIRST_CONTACT_MS (20 * SECOND_MS)

/* The last word has the verdict, so the hosts are not held for long by the end of the log. */
#define LAST_FLUSH_MS MINUTE_MS

enum { PUBLISH_EVERY_MS = 250 };

struct abroad {
    json_t *orders;
    struct spec *spec;
    char *dir;
    struct db *db;
    int64_t id;
    struct state state; /* as it was last read from the row */
    struct store *store;
    struct stream_head head; /* the last keeper's */
    struct stream_writer *writer;
    int started;
    bool has_left;

    struct loop *loop;
    struct loop_source *ticker;
    struct backend_hub *hub;
    struct file_feed feed; /* of the keeper's own log */
    struct logfile_reader *echo;

    struct worker *commands;
    size_t obeyed; /* how many of them; the worker's, once it runs */
};

static void abroad_done(struct abroad *abroad)
{
    worker_free(abroad->commands);
    if (abroad->hub) {
        backend_of(abroad->spec)->cluster->hub_free(abroad->hub);
    }
    logfile_reader_free(abroad->echo);
    file_feed_done(&abroad->feed);
    loop_free(abroad->loop);
    stream_writer_free(abroad->writer);
    stream_head_done(&abroad->head);
    store_free(abroad->store);
    state_done(&abroad->state);
    db_free(abroad->db);
    free(abroad->dir);
    spec_free(abroad->spec);
    json_decref(abroad->orders);
}

static const char *order(const struct abroad *abroad, const char *key)
{
    return json_get_str(abroad->orders, key) ?: "";
}

static bool make_folder(struct abroad *abroad, struct error *err)
{
    if (!job_dir(abroad->spec->name, &abroad->dir, err)) {
        return false;
    }
    SCOPED(freep) char *logs = path_join(abroad->dir, LAYOUT_LOGS);
    SCOPED(freep) char *path = path_join(abroad->dir, LAYOUT_KEEPER_LOCK);
    SCOPED(fd_close) int lock = -1;
    SCOPED(fd_close) int control = -1;
    return fs_mkdirs(logs, 0700, err) && lock_take(path, &lock, err) &&
           spawn_detached_open_control(abroad->dir, &control, err) &&
           ((dup2(lock, KEEPER_LOCK_FD) >= 0 && dup2(control, KEEPER_CONTROL_FD) >= 0) ||
            error_errno(err, errno, "hold the job's lock"));
}

/* A cluster starts a host's replacement while that host is still saving its work. */
static bool await_turn(struct abroad *abroad, struct progress *progress, struct error *err)
{
    for (int64_t heard_ms = clock_now_ms();; clock_sleep_ms(PUBLISH_EVERY_MS)) {
        bool changed;
        progress_touch(progress);
        if (!stream_head_refresh(&abroad->head, abroad->store, progress, &changed, err)) {
            return false;
        }
        const json_t *record = abroad->head.record;
        heard_ms = changed ? clock_now_ms() : heard_ms;
        if (!record || json_get_bool(record, HEAD_HAS_LEFT) ||
            str_eq(json_get_str(record, HEAD_NODE), order(abroad, KEEPER_ORDERS_NODE)) ||
            clock_now_ms() - heard_ms >= TAKEOVER_MS) {
            return true;
        }
    }
}

static bool recall_state(struct abroad *abroad, struct error *err)
{
    const json_t *record = abroad->head.record;
    abroad->started = (int)json_get_int(record, HEAD_STARTED, 0);
    if (record) {
        return state_from_json(json_object_get(record, HEAD_STATE), &abroad->state, err);
    }
    state_init(&abroad->state, STATE_QUEUED, "The job has been accepted",
               json_get_int(abroad->orders, KEEPER_ORDERS_CREATED, 0));
    return true;
}

/* The state is read before the log, so that it is never published before what led to it. */
static int64_t publish(struct abroad *abroad, bool is_urgent)
{
    struct state state;
    struct error err;
    if (db_read_state(abroad->db, abroad->id, &state, &err)) {
        state_done(&abroad->state);
        abroad->state = state;
    }
    SCOPED(buf_done) struct buf pieces = {0};
    const struct fed_file before = abroad->feed.files.items[0];
    while (file_feed_read(&abroad->feed, &pieces) || file_feed_echo(abroad->echo)) {
    }
    if (!stream_writer_add(abroad->writer, &pieces, &err)) {
        abroad->feed.files.items[0] = before;
    }
    json_t *record = json_pack("{ss so si sb}", HEAD_NODE, order(abroad, KEEPER_ORDERS_NODE),
                               HEAD_STATE, state_to_json(&abroad->state), HEAD_STARTED,
                               abroad->started, HEAD_HAS_LEFT, abroad->has_left);
    return stream_writer_publish(abroad->writer, record, is_urgent);
}

static bool flush(struct abroad *abroad, int64_t timeout_ms, struct error *err)
{
    struct progress progress;
    progress_init(&progress, MIN(abroad->spec->upload_timeout_ms, timeout_ms));
    publish(abroad, true);
    return stream_writer_flush(abroad->writer, &progress, err);
}

static void on_tick(void *arg)
{
    struct abroad *abroad = arg;
    if (stream_writer_is_replaced(abroad->writer)) {
        log_redirect(NULL, NULL);
        log_error("another keeper has taken the job over");
        _exit(EXIT_FAILURE);
    }
    publish(abroad, false);
    loop_timer_set(abroad->ticker, PUBLISH_EVERY_MS);
}

static int64_t on_starting(int attempt, void *arg)
{
    struct abroad *abroad = arg;
    abroad->started = attempt;
    return publish(abroad, true);
}

static void on_leaving(void *arg)
{
    struct abroad *abroad = arg;
    struct error left_to_the_next;
    abroad->has_left = true;
    flush(abroad, LAST_FLUSH_MS, &left_to_the_next);
    _exit(KEEPER_EXIT_LEFT);
}

/* Of the commands that an earlier keeper may have obeyed, only a stop still counts. */
static bool obey(struct abroad *abroad, struct progress *progress, bool are_old, struct error *err)
{
    SCOPED(buf_done) struct buf commands = {0};
    if (!store_read(abroad->store, STREAM_COMMANDS, COMMANDS_MAX_BYTES, &commands, progress, NULL,
                    err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    for (; abroad->obeyed < commands.len; abroad->obeyed++) {
        char command = commands.data[abroad->obeyed];
        if (!are_old || events_command_stops((enum command)command)) {
            (void)!write(KEEPER_CONTROL_FD, &command, 1);
        }
    }
    return true;
}

static bool look_for_commands(void *arg, struct progress *progress, int64_t *due_ms,
                              struct error *err)
{
    *due_ms = clock_now_ms() + COMMANDS_EVERY_MS;
    return obey(arg, progress, false, err);
}

static void follow_own_log(struct abroad *abroad)
{
    SCOPED(freep) char *path = layout_log(abroad->dir, LAYOUT_KEEPER);
    struct stat st = {0};
    stat(path, &st);
    abroad->feed.job_dir = abroad->dir;
    file_feed_add(&abroad->feed, path_below(path, abroad->dir), st.st_size, st.st_size);
    abroad->echo = logfile_reader_new(path);
    logfile_reader_seek(abroad->echo, st.st_size);
}

static bool take_over(struct abroad *abroad, struct progress *progress, struct error *err)
{
    if (!job_stream_fetch(&abroad->head, abroad->store, abroad->dir, &(int64_t){0}, progress,
                          err) ||
        !obey(abroad, progress, true, err) || !db_open(&abroad->db, err) ||
        !db_insert(abroad->db, abroad->spec, &abroad->state, &abroad->id, err) ||
        !stream_writer_new(abroad->store, &abroad->head, abroad->dir, &abroad->writer, err)) {
        return false;
    }
    follow_own_log(abroad);
    return flush(abroad, FIRST_CONTACT_MS, err);
}

static bool keep(struct abroad *abroad, struct error *err)
{
    const struct hub_options options = {
        .spec = abroad->spec,
        .job_dir = abroad->dir,
        .orders = abroad->orders,
        .store = abroad->store,
        .writer = abroad->writer,
        .started = abroad->started,
        .on_starting = on_starting,
        .on_leaving = on_leaving,
        .arg = abroad,
    };
    if (!loop_new(&abroad->loop, err) ||
        !backend_of(abroad->spec)->cluster->hub_new(abroad->loop, &options, &abroad->hub, err)) {
        return false;
    }
    abroad->commands = worker_new(look_for_commands, abroad);
    worker_wake(abroad->commands);
    abroad->ticker = loop_timer(abroad->loop, on_tick, abroad);
    loop_timer_set(abroad->ticker, PUBLISH_EVERY_MS);
    return keeper_run(abroad->loop, abroad->spec->name, abroad->hub, err);
}

/* The last word comes first, since the host may be ended while the store is awaited. */
static void conclude(struct abroad *abroad)
{
    const char *path = order(abroad, KEEPER_ORDERS_LAST_WORD);
    struct error err;
    abroad->has_left = true;
    publish(abroad, true);
    last_word_tell_verdict(path, &abroad->state, false);
    log_info("%s: %s", state_status_name(abroad->state.status),
             state_current(&abroad->state)->message);
    if (flush(abroad, LAST_FLUSH_MS, &err)) {
        last_word_tell_verdict(path, &abroad->state, true);
    } else {
        log_warning("store the end of the job's log: %s", err.text);
    }
}

static bool run(struct abroad *abroad, struct error *err)
{
    if (!spec_from_json(json_object_get(abroad->orders, KEEPER_ORDERS_SPEC), &abroad->spec, err) ||
        !make_folder(abroad, err)) {
        return false;
    }
    spec_learn_own_secrets(abroad->spec);
    SCOPED(freep) char *uri = job_stream_uri(abroad->spec);
    struct progress progress;
    progress_init(&progress, MIN(abroad->spec->upload_timeout_ms, FIRST_CONTACT_MS));
    if (!store_open(uri, &abroad->store, err) || !await_turn(abroad, &progress, err) ||
        !recall_state(abroad, err)) {
        return false;
    }
    if (state_has_ended(&abroad->state)) {
        last_word_tell_verdict(order(abroad, KEEPER_ORDERS_LAST_WORD), &abroad->state, true);
        return true;
    }
    if (!take_over(abroad, &progress, err) || !keep(abroad, err)) {
        return false;
    }
    conclude(abroad);
    return true;
}

int keeper_abroad_main(const char *orders_path)
{
    SCOPED(abroad_done) struct abroad abroad = {0};
    struct error err;
    if (json_read(orders_path, ORDERS_MAX_BYTES, &abroad.orders, &err) && run(&abroad, &err)) {
        return EXIT_SUCCESS;
    }
    log_error("%s", err.text);
    last_word_tell_error(order(&abroad, KEEPER_ORDERS_LAST_WORD), err.text);
    _exit(EXIT_FAILURE); /* the hosts must not hear that the job has ended */
}
