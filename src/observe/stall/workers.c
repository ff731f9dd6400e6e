#include "observe/stall/workers.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"

#define DEVICE_BYTES_PER_SECOND (8 * KIB) /* disks and the network */
#define CALL_BYTES_PER_SECOND (256 * KIB) /* any read or write, a repeated warning included */
#define BULK_BYTES_PER_SECOND MIB         /* more than a tracker writes */

enum {
    HEAVY_SAMPLES = 3,     /* in a row, so that a helper's short burst is not taken for work */
    SURE_RUN_MS = 10,      /* of CPU time in one sample, which no poll takes */
    STILL_SAMPLES = 8,     /* a thread that has slept through so many is not polling */
    HELPER_POINTS = 3,     /* one for each sample in which another task worked beside it, */
    WRITES_PER_POINT = 10, /* and one more for so many of its owner's writes */
    LEAD_WRITES = 50,      /* a task leads another if it has written so often, */
    LEAD_FACTOR = 3,       /* and so many times as often as the other */
    REPLACEMENTS_MAX = 3,  /* a pool that replaces more of its workers does so by design */
    STIR_MS = 5000,        /* light work is measured over so long, */
    STIR_PER_MILLE = 8,    /* and takes so much of a core */
};

enum role { ROLE_HELPER, ROLE_DOUBTFUL, ROLE_WORKER };

/* What stands out among the threads, or among the processes, that a task owns. */
struct owned {
    const struct record *heavy;
    const struct record *youngest;
    const struct record
        *writer;            /* of those that write now unbidden, the one that has written most */
    int64_t last_new_birth; /* of those that have kept nobody company */
};

struct record {
    const struct task_activity *task; /* valid only during workers_judge */
    struct record *owner;             /* likewise, and NULL for the script itself */
    struct record *main;              /* likewise: the main thread of its process */
    int64_t birth;
    int heavy_samples;
    int still_samples;
    int owner_points;
    int sibling_points;
    pid_t sibling;      /* the last one that worked beside it */
    int64_t writes;     /* in its whole life */
    int64_t own_accord; /* the samples in which it wrote, less twice those when it was on call */
    pid_t leader; /* a sibling, or a task that it owns, that has written far more often; or 0 */
    bool leader_is_thread;
    pid_t parent; /* the process that started this one; 0 for a thread */
    uint64_t program;
    int64_t quiet_ms; /* how long it has neither computed nor written, and its CPU time in that */
    int64_t quiet_run_ns;
    bool is_bystander;
    bool wait_is_known;
    enum workers_wait wait;

    /* These are of the present sample. */
    bool is_new;
    bool child_wrote;
    bool has_helper_child;
    struct owned children;
    struct owned threads;
};

struct trial {
    const struct map *records;
    int64_t elapsed_ms;
    bool thread_has_died;
    workers_asker *ask;
    void *arg;
};

struct key {
    char text[16];
};

static struct key key_of(pid_t tid)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "%d", tid);
    return key;
}

static struct record *find(const struct map *records, pid_t tid)
{
    return map_get(records, key_of(tid).text);
}

static bool reaches(const struct trial *trial, int64_t bytes, int64_t bytes_per_second)
{
    return bytes * SECOND_MS >= bytes_per_second * trial->elapsed_ms;
}

/* Data that comes in is the job's input, whereas a tracker only sends. */
static bool is_heavy_now(const struct trial *trial, const struct task_activity *task)
{
    const struct task_counts *did = &task->did;
    return task->computed || task->syncing ||
           reaches(trial, did->fetched_bytes, DEVICE_BYTES_PER_SECOND) ||
           reaches(trial, MAX(did->stored_bytes, did->read_bytes + did->written_bytes),
                   BULK_BYTES_PER_SECOND);
}

static bool is_heavy(const struct record *record)
{
    return record->heavy_samples >= HEAVY_SAMPLES;
}

/* On a crowded machine, a poller that had to queue for the CPU seems to compute for a sample. */
static bool surely_computes(const struct record *record)
{
    const struct task_activity *task = record->task;
    return task->computed && (is_heavy(record) || task->did.run_ns >= SURE_RUN_MS * MILLISECOND_NS);
}

static bool is_thread(const struct record *record)
{
    return record->main != record;
}

/* It includes the task itself, which must have an owner. */
static struct owned *siblings_of(const struct record *record)
{
    return is_thread(record) ? &record->owner->threads : &record->owner->children;
}

/* Ranks run the same program, and take turns. So one rank's work says nothing about another. */
static bool is_unlike(const struct record *record, const struct record *sibling)
{
    return sibling && sibling != record &&
           (is_thread(record) || sibling->task->program != record->task->program);
}

static bool has_kept_company(const struct record *record)
{
    return MAX(record->owner_points, record->sibling_points) >= HELPER_POINTS;
}

/* A launcher reads what its ranks print, and prints it again. */
static bool only_relays(const struct record *record)
{
    return record->main->child_wrote && !record->main->has_helper_child &&
           record->task->did.read_bytes > 0 && !is_heavy(record);
}

static bool works_now(const struct record *record)
{
    return record->task->computed || (record->task->did.writes > 0 && !only_relays(record));
}

/* A thread that appears while the main one sleeps takes over from another, as in a chain of timers.
 * So it starts with the points of the threads that have come and gone. */
static int inherited_points(const struct workers *workers, const struct map *records,
                            const struct task_activity *task)
{
    const struct record *main = find(records, task->pid);
    const struct record *gone = find(&workers->records, -task->pid);
    return main && gone && !main->task->woke ? gone->owner_points : 0;
}

/* Moves the task's record from the last sample's map to this one's. Its owner is there already. */
static void carry_over(struct workers *workers, struct map *records, const struct trial *trial,
                       const struct task_activity *task)
{
    struct record *record = map_remove(&workers->records, key_of(task->tid).text);
    bool is_new = !record;
    if (is_new) {
        record = xcalloc(1, sizeof(*record));
        record->birth = ++workers->births;
        record->owner_points = inherited_points(workers, records, task);
    }
    record->is_new = is_new;
    record->task = task;
    record->owner = find(records, task->owner);
    record->main = find(records, task->pid) ?: record;
    record->heavy_samples =
        is_heavy_now(trial, task) ? MIN(record->heavy_samples + 1, HEAVY_SAMPLES) : 0;
    record->still_samples = task->woke ? 0 : MIN(record->still_samples + 1, STILL_SAMPLES);
    record->writes += task->did.writes;
    record->own_accord += task->on_call ? -1 : task->did.writes > 0;
    record->parent = record->owner && !is_thread(record) ? record->owner->task->pid : 0;
    record->program = task->program ?: record->program; /* a zombie shows none */
    record->wait_is_known &= !task->woke;
    record->child_wrote = record->has_helper_child = false;
    record->children = record->threads = (struct owned){0};
    map_put(records, key_of(task->tid).text, record);
}

static void tell_owners(const struct record *record)
{
    struct record *owner = record->owner;
    if (!owner) {
        return;
    }
    struct owned *siblings = siblings_of(record);
    bool exists = record->task->tid > 0;
    if (is_heavy(record)) {
        siblings->heavy = record;
    }
    if (exists && (!siblings->youngest || siblings->youngest->birth < record->birth)) {
        siblings->youngest = record;
    }
    if (exists && record->task->did.writes > 0 && record->own_accord > 0 &&
        (!siblings->writer || siblings->writer->writes < record->writes)) {
        siblings->writer = record;
    }
    if (exists && !has_kept_company(record)) {
        siblings->last_new_birth = MAX(siblings->last_new_birth, record->birth);
    }
    owner->has_helper_child |= !is_thread(record) && record->owner_points >= HELPER_POINTS;
    for (owner = record->main->owner; owner && record->task->did.writes > 0;
         owner = owner->main->owner) {
        owner->main->child_wrote = true;
    }
}

/* In a child's first sample, the owner may have done all its work before it started the child. */
static void add_points(struct record *record)
{
    const struct record *owner = record->owner;
    if (!owner || is_heavy(record)) {
        record->owner_points = record->sibling_points = 0;
        return;
    }
    if (works_now(owner)) {
        int64_t points = record->owner_points + 1 + owner->task->did.writes / WRITES_PER_POINT;
        record->owner_points =
            (int)MIN(points, HELPER_POINTS - (record->is_new && !is_thread(record)));
    }
    const struct record *sibling = siblings_of(record)->heavy;
    if (is_unlike(record, sibling)) {
        record->sibling_points = MIN(record->sibling_points + 1, HELPER_POINTS);
        record->sibling = sibling->task->tid;
    }
}

/* The lead is judged only while the leader writes, so a monitor cannot catch up during a stall. */
static void note_leader(struct record *record, const struct record *writer)
{
    if (!writer || writer == record) {
        return;
    }
    if (writer->writes >= MAX(LEAD_WRITES, LEAD_FACTOR * record->writes)) {
        record->leader = writer->task->tid;
        record->leader_is_thread = is_thread(writer);
    } else if (record->leader == writer->task->tid) {
        record->leader = 0;
    }
}

static void find_leader(struct record *record)
{
    if (record->owner && is_unlike(record, siblings_of(record)->writer)) {
        note_leader(record, siblings_of(record)->writer);
    }
    note_leader(record, record->children.writer);
    note_leader(record, record->threads.writer);
    record->leader = is_heavy(record) ? 0 : record->leader;
}

/* A leader that has ended in peace has done its part, and the work may go on without it. */
static bool has_lost_leader(const struct trial *trial, const struct record *record)
{
    if (!record->leader || surely_computes(record)) {
        return false;
    }
    const struct record *leader = find(trial->records, record->leader);
    return leader ? leader->still_samples == STILL_SAMPLES
                  : record->leader_is_thread && trial->thread_has_died;
}

static enum workers_wait wait_of(const struct trial *trial, struct record *owner)
{
    if (is_thread(owner) || !owner->task->python) {
        return WORKERS_WAIT_END;
    }
    if (!TAKE_AND_SET(owner->wait_is_known, true)) {
        owner->wait = trial->ask(owner->task->pid, trial->arg);
    }
    return owner->wait;
}

/* The owner waits for some task to end: this one, unless there is a likelier one. A library's idle
 * threads also look likely, so a thread keeps the benefit of the doubt. */
static enum role role_if_awaited(const struct trial *trial, const struct record *record)
{
    const struct owned *siblings = siblings_of(record);
    if (!has_kept_company(record)) {
        return ROLE_WORKER;
    }
    bool outdone = record->sibling_points >= HELPER_POINTS && find(trial->records, record->sibling);
    if (outdone || siblings->last_new_birth > record->birth) {
        return is_thread(record) ? ROLE_DOUBTFUL : ROLE_HELPER;
    }
    return is_unlike(record, siblings->youngest) ? ROLE_DOUBTFUL : ROLE_WORKER;
}

static enum role role_beside_owner(const struct trial *trial, const struct record *record)
{
    struct record *owner = record->owner;
    if (record->task->on_call && owner->task->woke) {
        return ROLE_WORKER; /* it writes what it is handed, as logging's QueueListener does */
    }
    if (works_now(owner)) {
        return has_kept_company(record) ? ROLE_HELPER : ROLE_WORKER;
    }
    enum workers_wait wait = wait_of(trial, owner);
    if (wait == WORKERS_WAIT_END) {
        return role_if_awaited(trial, record);
    }
    int enough_points = owner->still_samples > 1 ? HELPER_POINTS - 1 : HELPER_POINTS;
    if (wait == WORKERS_WAIT_DEAD || record->owner_points >= enough_points) {
        return ROLE_HELPER;
    }
    bool may_await =
        !is_thread(record) && (owner->still_samples < STILL_SAMPLES || wait == WORKERS_WAIT_INPUT);
    return may_await ? role_if_awaited(trial, record) : ROLE_DOUBTFUL;
}

/* What a helper starts is a helper too. */
static enum role role_of(const struct trial *trial, const struct record *record)
{
    enum role role = has_lost_leader(trial, record) ? ROLE_DOUBTFUL : ROLE_WORKER;
    for (; role != ROLE_HELPER && record->owner && !is_heavy(record); record = record->owner) {
        enum role own = role_beside_owner(trial, record);
        role = MIN(role, own);
    }
    return role;
}

static void add_busy(struct workers *workers, pid_t pid)
{
    if (workers->busy.len == 0 || workers->busy.items[workers->busy.len - 1] != pid) {
        VEC_PUSH(&workers->busy, pid);
    }
}

/* Whether it has just completed a silent stretch in which it did more than polling takes. */
static bool has_stirred(const struct trial *trial, struct record *record)
{
    const struct task_activity *task = record->task;
    record->quiet_ms += trial->elapsed_ms;
    record->quiet_run_ns += task->did.run_ns;
    bool is_quiet = !task->computed && task->did.writes == 0;
    if (is_quiet && record->quiet_ms < STIR_MS) {
        return false;
    }
    int64_t needed_ns = TAKE_AND_SET(record->quiet_ms, 0) * MILLISECOND_NS * STIR_PER_MILLE / 1000;
    return TAKE_AND_SET(record->quiet_run_ns, 0) >= needed_ns && is_quiet;
}

static void sum_up(struct workers *workers, const struct trial *trial,
                   const struct process_activity *activity)
{
    int64_t device_bytes = 0;
    int64_t call_bytes = 0;
    workers->busy.len = 0;
    workers->moved_data = workers->wrote = workers->helper_wrote = workers->doubtful = false;
    workers->stirred = workers->computed = false;
    VEC_EACH(task, &activity->tasks) {
        const struct task_counts *did = &task->did;
        struct record *record = find(trial->records, task->tid);
        bool wrote = did->writes > 0 && !only_relays(record);
        if (has_stirred(trial, record) || task->wrote_file) {
            workers->stirred |= role_of(trial, record) == ROLE_WORKER;
        }
        if (!wrote && record->heavy_samples == 0 && did->fetched_bytes + did->stored_bytes == 0 &&
            !reaches(trial, did->read_bytes, DEVICE_BYTES_PER_SECOND)) {
            continue;
        }
        enum role role = role_of(trial, record);
        record->is_bystander = role != ROLE_WORKER && (record->is_bystander || wrote);
        if (role != ROLE_WORKER) {
            workers->helper_wrote |= wrote;
            workers->doubtful |= role == ROLE_DOUBTFUL;
            continue;
        }
        if (task->computed) {
            add_busy(workers, task->pid);
        }
        workers->computed |= surely_computes(record);
        workers->wrote |= wrote;
        workers->moved_data |= task->syncing;
        device_bytes += did->fetched_bytes + did->stored_bytes;
        call_bytes += did->read_bytes + did->written_bytes;
    }
    workers->moved_data |= reaches(trial, device_bytes, DEVICE_BYTES_PER_SECOND) ||
                           reaches(trial, call_bytes, CALL_BYTES_PER_SECOND);
}

/* A loader that is stuck has written too, but only while the job went on. */
static void list_bystanders(struct workers *workers, const struct map *records)
{
    workers->bystanders.len = 0;
    MAP_EACH(entry, records) {
        struct record *record = entry->value;
        record->is_bystander &= !workers->wrote;
        if (record->is_bystander) {
            VEC_PUSH(&workers->bystanders, record->task->tid);
        }
    }
}

static bool has_twin(const struct map *records, const struct workers_loss *loss, bool is_new)
{
    MAP_EACH(entry, records) {
        const struct record *record = entry->value;
        if (record->parent == loss->parent && record->program == loss->program &&
            record->is_new == is_new) {
            return true;
        }
    }
    return false;
}

/* A pool replaces a worker that was killed, and then waits for ever for that worker's result. The
 * old map holds only the tasks that have ended. */
static void note_replacement(struct workers *workers, const struct map *records)
{
    struct workers_loss *last = &workers->loss;
    last->samples_left = MAX(last->samples_left - 1, 0);
    MAP_EACH(ended, &workers->records) {
        const struct record *gone = ended->value;
        struct workers_loss loss = {(pid_t)strtol(ended->key, NULL, 10), gone->parent,
                                    gone->program, STILL_SAMPLES};
        if (gone->parent && has_twin(records, &loss, false)) {
            *last = loss;
        }
    }
    if (last->samples_left > 0 && has_twin(records, last, true)) {
        last->samples_left = 0;
        workers->replaced = ++workers->replacements > REPLACEMENTS_MAX ? 0 : last->pid;
    }
}

void workers_judge(struct workers *workers, const struct process_activity *activity,
                   workers_asker *ask, void *arg)
{
    struct map records = {0};
    const struct trial trial = {&records, activity->elapsed_ms, workers->thread_has_died, ask, arg};
    VEC_EACH(task, &activity->tasks) {
        carry_over(workers, &records, &trial, task);
    }
    note_replacement(workers, &records);
    map_done_with(&workers->records, free);
    MAP_EACH(entry, &records) {
        tell_owners(entry->value);
    }
    MAP_EACH(entry, &records) {
        add_points(entry->value);
        find_leader(entry->value);
    }
    sum_up(workers, &trial, activity);
    list_bystanders(workers, &records);
    workers->records = records;
}

void workers_done(struct workers *workers)
{
    free(workers->busy.items);
    free(workers->bystanders.items);
    map_done_with(&workers->records, free);
    *workers = (struct workers){0};
}

static void mark(json_t *object, const char *key, const struct task_ids *bystanders)
{
    VEC_EACH(tid, bystanders) {
        if (*tid == json_get_int(object, key, 0)) {
            json_object_set_new(object, "Bystander", json_true());
        }
    }
}

void workers_mark(json_t *processes, const struct task_ids *bystanders)
{
    size_t i;
    json_t *process;
    json_array_foreach(processes, i, process) {
        mark(process, "Pid", bystanders);
        const json_t *threads = json_object_get(process, "Threads");
        for (size_t j = 1; j < json_array_size(threads); j++) {
            mark(json_array_get(threads, j), "Id", bystanders);
        }
    }
}
