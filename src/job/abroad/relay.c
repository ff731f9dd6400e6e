#include "job/abroad/relay.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "backend/backends.h"
#include "backend/core/last_word.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/logfile.h"
#include "job/abroad/relay_judge.h"
#include "job/notify/notifications.h"
#include "job/notify/notifier.h"
#include "job/record/job.h"
#include "job/record/spawn_detached.h"
#include "spec/layout.h"

#define RECORD "relay.json"
#define RECORD_EVERY_BYTES MIB /* of the stream; reading some again does no harm */

#define STORE_TIMEOUT_MS (5 * SECOND_MS)
#define EAGER_LOOK_MS (2 * SECOND_MS) /* at the cluster, while the stream tells too little */
#define CALM_LOOK_MS MINUTE_MS
#define NEWS_AFTER_MS (4 * SECOND_MS) /* what passes sooner is not worth a line of the log */

enum { RECORD_VERSION = 1, ROUND_MS = 500, LOOK_MS_PER_HOST = 20 };

/* Something that has been failing since `since_ms`, or all zeros. */
struct trouble {
    struct error error;
    int64_t since_ms;
};

struct relay {
    struct db *db;
    struct job job;
    const struct backend_cluster *cluster;
    struct loop *loop;
    struct loop_source *pulse;
    struct loop_source *pause; /* while it rests between rounds */
    bool is_woken;
    struct logfile_writer *log;
    json_t *programs; /* that are to be notified, which only this machine has */
    struct notifier *notifier;

    json_t *record; /* Submitted, Cursor, Told, and the Verdict once there is one */
    json_t *saved;  /* the record as it is on the disk */
    json_t *shown;  /* the state as it is in the row */
    char *news;
    int64_t news_since_ms; /* or 0 once it is in the log */
    int64_t news_wall_ms;

    /* During a round these are its thread's. */
    struct store *store;
    char *commands;
    size_t sent; /* how many of them */
    size_t told; /* and how many it has given through the cluster */
    struct trouble stop_trouble;
    bool is_submitted;
    bool is_cleared; /* the stream is deleted */
    struct stream_head head;
    int64_t cursor;
    int64_t heard_ms; /* when the head last changed, or the store last failed */
    struct trouble store_trouble;
    struct trouble cluster_trouble;
    struct cluster_view view;
    bool has_view;
    bool view_is_new;
    int64_t looked_ms;
    int64_t keeperless_since_ms;
    int64_t doubtful_since_ms;
};

static void relay_done(struct relay *relay)
{
    cluster_view_done(&relay->view);
    stream_head_done(&relay->head);
    store_free(relay->store);
    free(relay->commands);
    free(relay->news);
    json_decref(relay->shown);
    json_decref(relay->saved);
    json_decref(relay->record);
    notifier_free(relay->notifier);
    json_decref(relay->programs);
    logfile_writer_free(relay->log);
    loop_free(relay->loop);
    job_done(&relay->job);
    db_free(relay->db);
}

static int64_t span_since(int64_t since_ms)
{
    return since_ms ? MAX(clock_now_ms() - since_ms, 1) : 0;
}

static bool note(struct trouble *trouble, bool ok)
{
    trouble->since_ms = ok ? 0 : trouble->since_ms ?: clock_now_ms();
    return ok;
}

static const char *text_of(const struct trouble *trouble)
{
    return trouble->since_ms ? trouble->error.text : NULL;
}

static bool has_stop(const char *commands)
{
    while (*commands && !events_command_stops((enum command) * commands)) {
        commands++;
    }
    return *commands;
}

static const char *untold_commands(const struct relay *relay)
{
    return relay->commands + MAX(relay->sent, relay->told);
}

/* ---- A round, on its own thread ---- */

static bool read_stream(struct relay *relay, struct error *err)
{
    struct progress progress;
    progress_init(&progress, STORE_TIMEOUT_MS);
    bool changed = false;
    if (!stream_head_refresh(&relay->head, relay->store, &progress, &changed, err)) {
        return false;
    }
    relay->heard_ms = changed || relay->store_trouble.since_ms ? clock_now_ms() : relay->heard_ms;
    relay->keeperless_since_ms = changed ? 0 : relay->keeperless_since_ms;
    if (job_stream_fetch(&relay->head, relay->store, relay->job.dir, &relay->cursor, &progress,
                         err)) {
        return true;
    }
    /* After a power cut, the files may lack what the cursor has passed. */
    relay->cursor = err->kind == ERROR_CORRUPT ? 0 : relay->cursor;
    return false;
}

static bool send_commands(struct relay *relay, struct error *err)
{
    size_t count = strlen(relay->commands);
    struct progress progress;
    progress_init(&progress, STORE_TIMEOUT_MS);
    if (relay->sent < count && !store_write(relay->store, STREAM_COMMANDS, relay->commands, count,
                                            NULL, &progress, NULL, err)) {
        return false;
    }
    relay->sent = count;
    return true;
}

/* An earlier relay may have died just after it had submitted the job, which may be over by now. */
static bool submit(struct relay *relay, struct error *err)
{
    const struct job *job = &relay->job;
    struct progress progress;
    progress_init(&progress, job->spec->upload_timeout_ms);
    return (relay->head.record ||
            ((!job->spec->source_dir ||
              job_stream_send_source(relay->store, job->dir, &progress, err)) &&
             relay->cluster->submit(job->spec, job->dir, job->state.created_ms, err)));
}

static void look(struct relay *relay)
{
    cluster_view_done(&relay->view);
    relay->has_view = relay->view_is_new =
        note(&relay->cluster_trouble,
             relay->cluster->look(relay->job.spec, &relay->view, &relay->cluster_trouble.error));
    relay->looked_ms = clock_now_ms();
    bool is_keeperless = relay->has_view && !relay->view.keeper_node;
    relay->keeperless_since_ms = is_keeperless ? relay->keeperless_since_ms ?: clock_now_ms() : 0;
    bool is_doubtful = relay->view.outlook == OUTLOOK_DOUBTFUL;
    relay->doubtful_since_ms = is_doubtful ? relay->doubtful_since_ms ?: clock_now_ms() : 0;
}

/* A stop must not depend on the store, whose failure may be the reason for it. */
static bool tell_keeper(struct relay *relay, struct error *err)
{
    if (!relay->view.keeper_node) {
        *err = relay->cluster_trouble.error;
        return relay->has_view;
    }
    if (!relay->cluster->tell(relay->job.spec, relay->view.keeper_node, untold_commands(relay),
                              err)) {
        return false;
    }
    relay->told = strlen(relay->commands);
    return true;
}

static bool is_time_to_look(const struct relay *relay)
{
    const char *status = state_current(&relay->job.state)->status;
    bool is_calm = relay->view.keeper_node && relay->head.record &&
                   !relay->store_trouble.since_ms &&
                   span_since(relay->heard_ms) < 2 * STREAM_BEAT_MS && !relay->view.waiting &&
                   !json_get_bool(relay->head.record, HEAD_HAS_LEFT) &&
                   !str_eq(status, STATE_QUEUED) && !str_eq(status, "Restarting");
    int64_t pause_ms = (is_calm ? CALM_LOOK_MS : EAGER_LOOK_MS) +
                       LOOK_MS_PER_HOST * (int64_t)relay->job.spec->hosts.len;
    return !relay->looked_ms || span_since(relay->looked_ms) >= pause_ms;
}

/* The cluster is asked first: a keeper that it has seen end has stored all that it ever will. */
static void work(void *arg)
{
    struct relay *relay = arg;
    relay->view_is_new = false;
    struct error *err = &relay->store_trouble.error;
    if (!relay->is_submitted) {
        relay->is_submitted =
            !has_stop(relay->commands) && note(&relay->store_trouble, read_stream(relay, err)) &&
            note(&relay->cluster_trouble, submit(relay, &relay->cluster_trouble.error));
        relay->looked_ms = clock_now_ms();
        return;
    }
    bool is_sent = send_commands(relay, err);
    bool must_tell = !is_sent && has_stop(untold_commands(relay));
    if (must_tell || is_time_to_look(relay)) {
        look(relay);
    }
    note(&relay->stop_trouble, !must_tell || tell_keeper(relay, &relay->stop_trouble.error));
    note(&relay->store_trouble, is_sent && read_stream(relay, err));
    const json_t *state = json_object_get(relay->head.record, HEAD_STATE);
    if (json_get_str(state, "FailureReason") && !relay->view_is_new) {
        look(relay); /* it may know the cause */
    }
}

/* ---- Between the rounds ---- */

static bool save_record(struct relay *relay, struct error *err)
{
    if (json_equal(relay->record, relay->saved)) {
        return true;
    }
    SCOPED(freep) char *path = path_join(relay->job.dir, RECORD);
    if (!json_replace(path, relay->record, 0600, err)) {
        return false;
    }
    json_decref(TAKE_AND_SET(relay->saved, json_deep_copy(relay->record)));
    return true;
}

static bool load_record(struct relay *relay, struct error *err)
{
    SCOPED(freep) char *path = path_join(relay->job.dir, RECORD);
    if (!json_read(path, 32 * MIB, &relay->record, err) && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    relay->record = relay->record ?: json_pack("{si}", "Version", RECORD_VERSION);
    relay->is_submitted = json_get_bool(relay->record, "Submitted");
    relay->cursor = json_get_int(relay->record, "Cursor", 0);
    return json_get_int(relay->record, "Version", 0) == RECORD_VERSION ||
           error_set(err, ERROR_INVALID, "%s was written by a newer Spotter; upgrade this one",
                     path);
}

/* The FIFO only wakes it. The commands are in a file, since they may come while it is away. */
static void on_control(void *arg)
{
    struct relay *relay = arg;
    relay->is_woken = read(KEEPER_CONTROL_FD, &(char){0}, 1) == 1;
    if (relay->pause) {
        loop_timer_set(relay->pause, 0);
    }
}

static void read_commands(struct relay *relay)
{
    SCOPED(freep) char *path = path_join(relay->job.dir, LAYOUT_COMMANDS);
    SCOPED(buf_done) struct buf commands = {0};
    struct error absent;
    relay->is_woken = false;
    if (fs_read(path, MIB, &commands, &absent) || !relay->commands) {
        str_assign(&relay->commands, buf_str(&commands));
    }
}

static bool is_denied(const struct relay *relay)
{
    enum error_kind kind = relay->store_trouble.error.kind;
    return relay->store_trouble.since_ms && (kind == ERROR_DENIED || kind == ERROR_INVALID);
}

static struct relay_facts gather_facts(const struct relay *relay)
{
    const struct trouble *cluster = &relay->cluster_trouble;
    bool is_refused = !relay->is_submitted && cluster->since_ms &&
                      (cluster->error.kind != ERROR_TRANSIENT ||
                       span_since(cluster->since_ms) >= relay->job.spec->start_timeout_ms);
    return (struct relay_facts){
        .spec = relay->job.spec,
        .is_submitted = relay->is_submitted,
        .refusal = is_refused ? cluster->error.text : NULL,
        .started = (int)json_get_int(relay->head.record, HEAD_STARTED, 0),
        .has_left = json_get_bool(relay->head.record, HEAD_HAS_LEFT),
        .silent_ms = relay->head.record ? span_since(relay->heard_ms) : 0,
        .store_trouble = text_of(&relay->store_trouble),
        .store_trouble_ms = span_since(relay->store_trouble.since_ms),
        .is_denied = is_denied(relay),
        .view = relay->has_view ? &relay->view : NULL,
        .view_is_new = relay->view_is_new,
        .cluster_trouble = text_of(cluster),
        .keeperless_ms = span_since(relay->keeperless_since_ms),
        .doubtful_ms = span_since(relay->doubtful_since_ms),
        .is_stopping = has_stop(relay->commands),
        .stop_trouble = text_of(&relay->stop_trouble),
        .wall_ms = clock_wall_ms(),
        .news_wall_ms = relay->news_wall_ms,
    };
}

/* The stream's state counts only once its files are here. Until then the row keeps its own. */
static bool judge(struct relay *relay, struct error *err)
{
    struct state *state = &relay->job.state;
    const json_t *told = json_object_get(relay->head.record, HEAD_STATE);
    if (told && relay->cursor >= relay->head.bytes) {
        struct state latest;
        if (!state_from_json(told, &latest, err)) {
            return false;
        }
        state_done(state);
        *state = latest;
        json_object_set_new(relay->record, "KeeperEnded", json_boolean(state_has_ended(state)));
    }
    if (!relay->news && !has_stop(relay->commands)) {
        relay->news_wall_ms = clock_wall_ms();
    }
    const struct relay_facts facts = gather_facts(relay);
    SCOPED(freep) char *news = relay_judge(&facts, state);
    if (!str_eq(news, relay->news)) {
        relay->news_since_ms = clock_now_ms();
    }
    if (news && span_since(relay->news_since_ms) >= NEWS_AFTER_MS) {
        relay->news_since_ms = 0;
        log_info("%s", news);
    }
    str_assign(&relay->news, news);
    return true;
}

static json_t *targets_of(const struct spec *spec, json_type type)
{
    json_t *targets = json_array();
    size_t i;
    json_t *target;
    json_array_foreach(json_object_get(spec->settings, SETTING_NOTIFY), i, target) {
        if (json_typeof(target) == type) {
            json_array_append(targets, target);
        }
    }
    return targets;
}

static void notify(struct relay *relay, struct notifier *notifier, json_t *told)
{
    SCOPED_JSON json_t *due =
        notifier ? notifications_due(&relay->job, told, clock_wall_ms()) : NULL;
    for (size_t i = 0; i < json_array_size(due); i++) {
        notifier_send(notifier, json_array_get(due, i));
    }
}

/* A failure is tried again after the next round. */
static void show(struct relay *relay)
{
    struct error retried;
    SCOPED_JSON json_t *state = state_to_json(&relay->job.state);
    if (!json_equal(state, relay->shown) &&
        db_write_state(relay->db, relay->job.id, &relay->job.state, &retried)) {
        json_decref(TAKE_AND_SET(relay->shown, json_deep_copy(state)));
    }
    notify(relay, relay->notifier, json_ensure_object(relay->record, FIELD_TOLD));
    json_object_set_new(relay->record, "Submitted", json_boolean(relay->is_submitted));
    if (relay->cursor - json_get_int(relay->record, "Cursor", 0) >= RECORD_EVERY_BYTES) {
        json_set_int(relay->record, "Cursor", relay->cursor);
    }
    save_record(relay, &retried);
    SCOPED(freep) char *mark = path_join(relay->job.dir, LAYOUT_CAUGHT_UP);
    if (!is_denied(relay)) {
        fs_write(mark, "", 0, 0600, &retried);
    }
}

static void end_pause(void *arg)
{
    loop_quit(((struct relay *)arg)->loop);
}

static void rest(struct relay *relay)
{
    relay->pause = loop_timer(relay->loop, end_pause, relay);
    loop_timer_set(relay->pause, relay->is_woken ? 0 : ROUND_MS);
    loop_run(relay->loop);
    loop_source_free(TAKE(relay->pause));
}

/* It gives up if the store refuses its keys, so that a command with better ones starts the next. */
static bool follow(struct relay *relay, struct error *err)
{
    for (;; rest(relay)) {
        read_commands(relay);
        loop_call(relay->loop, work, relay);
        if (!judge(relay, err)) {
            return false;
        }
        if (state_has_ended(&relay->job.state)) {
            return true;
        }
        show(relay);
        bool has_work =
            relay->is_woken || (has_stop(untold_commands(relay)) && !relay->stop_trouble.since_ms);
        if (is_denied(relay) && !has_work) {
            return true;
        }
    }
}

/* ---- The end ---- */

static void copy_last_output(struct relay *relay)
{
    SCOPED(freep) char *output = relay->cluster->last_output(relay->job.spec);
    log_warning("the end of the job's log did not reach this machine through its store%s",
                output ? "; these are the last lines of its first host" : "");
    if (output) {
        logfile_append(relay->log, LOGFILE_SPOTTER, output, strlen(output));
    }
}

static void clear_cluster(void *arg)
{
    struct relay *relay = arg;
    struct error err;
    if (!json_get_bool(relay->record, "KeeperEnded") &&
        last_word_has_verdict(relay->view.last_word)) {
        copy_last_output(relay);
    }
    if (!relay->cluster->remove(relay->job.spec, &err) && relay->is_submitted) {
        log_warning("%s", err.text);
    }
}

static void clear_store(void *arg)
{
    struct relay *relay = arg;
    struct progress progress;
    struct error left_to_rm;
    progress_init(&progress, STORE_TIMEOUT_MS);
    relay->is_cleared = job_stream_remove(relay->store, &progress, &left_to_rm);
}

/* The verdict is recorded before its sources are removed, and shown only after that, so that
 * whoever has waited for the job finds nothing left. */
static bool conclude(struct relay *relay, struct error *err)
{
    struct job *job = &relay->job;
    bool keeper_has_told =
        json_get_bool(relay->record, "KeeperEnded") || last_word_has_verdict(relay->view.last_word);
    SCOPED(freep) char *reserve = path_join(job->dir, LAYOUT_RESERVE);
    unlink(reserve);
    json_object_set_new(relay->record, "Verdict", state_to_json(&job->state));
    if (!save_record(relay, err)) {
        return false;
    }
    loop_call(relay->loop, clear_cluster, relay);
    if (!relay->store_trouble.since_ms) {
        loop_call(relay->loop, clear_store, relay);
    }
    SCOPED(freep) char *mark = path_join(job->dir, LAYOUT_STREAM_LEFT);
    if (!keeper_has_told && job->state.status == JOB_STOPPED) {
        log_info("%s", state_current(&job->state)->message);
    }
    if ((!relay->is_cleared && !fs_write(mark, "", 0, 0600, err)) ||
        !db_write_state(relay->db, job->id, &job->state, err)) {
        return false;
    }
    loop_source_free(relay->pulse);
    close(KEEPER_LOCK_FD);
    job_wake_parent(job);
    notify(relay, relay->notifier, json_ensure_object(relay->record, FIELD_TOLD));
    /* Webhooks are the keeper's to call, if it has lived to. */
    SCOPED_JSON json_t *webhooks = keeper_has_told ? NULL : targets_of(job->spec, JSON_STRING);
    struct notifier *notifier = notifier_new(relay->loop, webhooks);
    notify(relay, notifier, json_ensure_object(job->state.fields, FIELD_TOLD));
    notifier_free(notifier);
    return true;
}

static bool recall_verdict(struct relay *relay, struct error *err)
{
    const json_t *verdict = json_object_get(relay->record, "Verdict");
    state_done(&relay->job.state);
    return state_from_json(verdict, &relay->job.state, err);
}

static void beat(void *arg)
{
    keeper_pulse_beat();
    loop_timer_set(((struct relay *)arg)->pulse, PULSE_EVERY_MS);
}

bool relay_main(const char *name, struct error *err)
{
    SCOPED(relay_done) struct relay relay = {.news_wall_ms = clock_wall_ms()};
    fcntl(KEEPER_LOCK_FD, F_SETFD, FD_CLOEXEC);
    fcntl(KEEPER_CONTROL_FD, F_SETFD, FD_CLOEXEC);
    if (!loop_new(&relay.loop, err) || !db_open(&relay.db, err) ||
        !job_load(&relay.job, relay.db, name, err)) {
        return false;
    }
    if (state_has_ended(&relay.job.state)) {
        return true; /* the last relay ended it just as this one was started */
    }
    spec_learn_own_secrets(relay.job.spec);
    relay.cluster = backend_of(relay.job.spec)->cluster;
    relay.pulse = loop_timer(relay.loop, beat, &relay);
    beat(&relay);
    SCOPED(freep) char *log = layout_log(relay.job.dir, LAYOUT_RELAY);
    SCOPED(freep) char *uri = job_stream_uri(relay.job.spec);
    if (!load_record(&relay, err) || !logfile_writer_open(log, &relay.log, err) ||
        !store_open(uri, &relay.store, err)) {
        return false;
    }
    logfile_take_messages(relay.log);
    loop_on_readable(relay.loop, KEEPER_CONTROL_FD, on_control, &relay);
    relay.programs = targets_of(relay.job.spec, JSON_ARRAY);
    relay.notifier = notifier_new(relay.loop, relay.programs);
    return (json_object_get(relay.record, "Verdict") ? recall_verdict(&relay, err)
                                                     : follow(&relay, err)) &&
           (!state_has_ended(&relay.job.state) || conclude(&relay, err));
}
