/* The commit logic, one request at a time, with a fault at the Nth request for every N. */
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "bytes.h"
#include "formats/crc.h"
#include "mirror/restore.h"
#include "party.h"

struct script {
    uint64_t seed;
    int steps;
    bool spills; /* its records need journal segments, and each commit compacts them */
    bool large;
};

struct world {
    const struct script *script;
    char *home;
    struct bucket bucket;
    int step;         /* the save that is being made */
    char *before;     /* what the last known commit holds */
    char *rival_save; /* once another writer has taken over */
    int folders;
};

static void party_open(struct party *party, struct world *world, const char *name)
{
    SCOPED(freep) char *dir = path_join(world->home, name);
    party_init(party, &world->bucket, dir, (struct mirror_hosts){0});
}

static void write_file(const char *dir, const char *name, uint64_t *seed, int step)
{
    SCOPED(freep)
    char *text = xasprintf("%s of step %d: %016jx", name, step, (uintmax_t)random_next(seed));
    SCOPED(freep) char *path = path_join(dir, name);
    scratch_write(dir, name, text);
    utimensat(AT_FDCWD, path, (struct timespec[]){{step + 1, 0}, {step + 1, (long)(*seed % 1000)}},
              0);
}

static void remove_path(const char *dir, const char *name)
{
    SCOPED(freep) char *path = path_join(dir, name);
    struct error err;
    assert_ok(tree_remove(path, &err));
}

/* Fixed names, a rotating folder, a link, a name that no key can hold, and one that is a file and a
 * folder by turns. */
static void save(const struct script *script, const char *dir, int step, uint64_t author)
{
    uint64_t seed = script->seed * 1000 + (uint64_t)step * 10 + author;
    SCOPED(freep) char *old = xasprintf("step-%d", step - 1);
    SCOPED(freep) char *weights = xasprintf("step-%d/weights", step);
    SCOPED(freep) char *marker = xasprintf("step-%d/trainer_state.json", step);
    SCOPED(freep) char *link = path_join(dir, "last.ckpt");
    remove_path(dir, old);
    remove_path(dir, "last.ckpt");
    remove_path(dir, "x");
    const char *names[] = {"model", weights, marker, step % 2 ? "x" : "x/y"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        write_file(dir, names[i], &seed, step);
    }
    write_file(dir, random_next(&seed) % 2 && !author ? "caf\xe9" : "optimizer", &seed, step);
    assert_int_equal(symlink(weights, link), 0);
    for (int i = 0; script->spills && i < 5; i++) {
        SCOPED(freep) char *name = xasprintf("long-%d", i);
        SCOPED(freep) char *path = path_join(dir, name);
        SCOPED(freep) char *target = xasprintf("%04000d", step);
        remove_path(dir, name);
        assert_int_equal(symlink(target, path), 0);
    }
    if (script->large) {
        SCOPED(freep) char *path = path_join(dir, "large");
        write_file(dir, "large", &seed, step);
        assert_int_equal(truncate(path, store_part_size(0) + 1), 0);
    }
}

static bool describe_entry(struct tree_entry *entry, void *out, struct error *err)
{
    char bytes[256]; /* a large file has only zeros after these */
    SCOPED(freep) char *target = fs_readlink(entry->dir, entry->name);
    SCOPED(fd_close)
    int fd = S_ISREG(entry->st.st_mode) ? openat(entry->dir, entry->name, O_RDONLY) : -1;
    size_t len = fd < 0 ? 0 : MIN((size_t)entry->st.st_size, sizeof(bytes));
    bool ok = fd_pread_all(fd, bytes, len, 0, err);
    buf_printf(out, "%s %o %ld.%ld %zu %08x %s\n", entry->path, entry->st.st_mode,
               entry->st.st_mtim.tv_sec, entry->st.st_mtim.tv_nsec,
               fd < 0 ? 0 : (size_t)entry->st.st_size, crc32c_add(0, bytes, len), target ?: "");
    return ok;
}

static char *describe(const char *dir)
{
    struct buf out = {0};
    struct error err;
    assert_ok(tree_walk(dir, describe_entry, NULL, &out, &err));
    return buf_take(&out);
}

static void party_restore(struct party *party, struct world *world)
{
    SCOPED(freep) char *name = xasprintf("machine-%d", ++world->folders);
    struct error err;
    party_open(party, world, name);
    assert_ok(restore_run(&party->core, &party->progress, &err));
}

static char *restored(struct world *world)
{
    SCOPED(party_done) struct party reader;
    party_restore(&reader, world);
    return describe(reader.core.dir);
}

static bool tidy(struct party *party, struct error *err)
{
    struct publish_site site = mirror_state_site(&party->core, &party->progress);
    return party->core.lock && publish_run(&party->core.publish, &site, err);
}

/* The bucket is a plain copy of the folder, with no record that the last commit does not need. */
static void assert_converged(struct world *world, const struct party *party)
{
    SCOPED(freep) char *expected = describe(party->core.dir);
    assert_owned_equal(restored(world), expected);
    size_t needed = 1 + party->core.records.head.segments.len;
    MAP_EACH(item, &party->core.records.manifest.entries) {
        const struct entry *entry = item->value;
        const struct memory_object *object = map_get(&world->bucket.objects, item->key);
        needed += entry->type == ENTRY_FILE;
        if (entry->type == ENTRY_FILE && !str_eq(item->key, "caf\xe9")) {
            assert_non_null(object);
            assert_int_equal(crc32c_add(0, object->bytes.data, object->bytes.len), entry->crc32c);
        }
    }
    assert_int_equal(world->bucket.objects.len, needed);
    assert_int_equal(world->bucket.uploads.len, 0);
}

static void take_over(void *arg)
{
    struct world *world = arg;
    SCOPED(party_done) struct party rival;
    struct error err;
    party_restore(&rival, world);
    save(world->script, rival.core.dir, world->step, 1);
    assert_ok(party_commit(&rival, &err) && tidy(&rival, &err));
    world->rival_save = describe(rival.core.dir);
}

static void assert_whole_save(struct world *world, const char *dir, bool committed)
{
    SCOPED(freep) char *found = restored(world);
    SCOPED(freep) char *after = describe(dir);
    if (committed || !str_eq(found, world->before)) {
        assert_string_equal(found, after);
    }
}

/* After a kill, a successor converges: by turns on the same folder, and on another machine. */
static void succeed(struct world *world, bool is_elsewhere)
{
    SCOPED(party_done) struct party heir;
    struct error err;
    if (is_elsewhere) {
        party_restore(&heir, world);
        save(world->script, heir.core.dir, world->step + 1, 2);
    } else {
        party_open(&heir, world, "first");
    }
    assert_ok(party_commit(&heir, &err) && tidy(&heir, &err));
    assert_converged(world, &heir);
}

static void assert_replaced(struct world *world, struct party *party)
{
    if (party->core.lock) {
        struct error err;
        save(world->script, party->core.dir, world->step + 1, 0);
        assert_false(party_commit(party, &err));
        assert_contains(err.text, "another writer");
        assert_false(tidy(party, &err));
    }
    assert_owned_equal(restored(world), world->rival_save);
}

static void run_steps(struct world *world, struct party *first)
{
    const struct fault *fault = &first->fault;
    const char *dir = first->core.dir;
    struct error err;
    for (world->step = 0; world->step < world->script->steps; world->step++) {
        save(world->script, dir, world->step, 0);
        first->core.records.head.record_count += world->script->spills ? 1000 : 0;
        bool committed = party_commit(first, &err);
        if (!committed && !world->rival_save) {
            assert_whole_save(world, dir, false);
        }
        bool tidied = tidy(first, &err);
        if (world->rival_save) {
            /* One that was paused before its first request is simply the next writer. */
            if (fault->at > 1) {
                assert_replaced(world, first);
            }
            return;
        }
        if (!committed || !tidied) {
            assert_whole_save(world, dir, committed);
            if (fault->kind == FAULT_KILL) {
                return;
            }
            assert_ok(party_commit(first, &err) && tidy(first, &err));
        }
        free(TAKE_AND_SET(world->before, describe(dir)));
    }
    assert_converged(world, first);
}

/* Returns whether the fault came to pass. */
static bool run(const struct script *script, enum fault_kind kind, int at)
{
    SCOPED(scratch_free) char *home = scratch_new();
    struct world world = {.script = script, .home = home, .before = xstrdup("")};
    struct party first;
    party_open(&first, &world, "first");
    first.fault = (struct fault){.kind = kind, .at = at, .during = take_over, .arg = &world};
    run_steps(&world, &first);
    party_done(&first);
    if (kind == FAULT_KILL) {
        succeed(&world, at % 2);
    }
    bucket_done(&world.bucket);
    free(world.before);
    free(world.rival_save);
    return first.fault.requests >= at;
}

static void sweep(const struct script *script, enum fault_kind kind)
{
    int at = 1;
    while (run(script, kind, at)) {
        at++;
    }
    assert_true(at > 10 * script->steps);
}

static const struct script plain = {.seed = 1, .steps = 3};
static const struct script long_journal = {.seed = 2, .steps = 2, .spills = true};
static const struct script in_parts = {.seed = 3, .steps = 1, .large = true};

TEST(a_kill_at_any_request_leaves_a_whole_save)
{
    sweep(&plain, FAULT_KILL);
    sweep(&long_journal, FAULT_KILL);
    sweep(&in_parts, FAULT_KILL);
}

TEST(a_failure_of_any_request_is_made_good)
{
    sweep(&plain, FAULT_REFUSE);
    sweep(&plain, FAULT_LOSE_REPLY);
    sweep(&plain, FAULT_REPEAT);
}

TEST(a_writer_that_is_replaced_at_any_request_harms_nothing)
{
    sweep(&plain, FAULT_PAUSE);
    sweep(&in_parts, FAULT_PAUSE);
}

TEST(a_commit_costs_what_changed_not_what_is_there)
{
    SCOPED(scratch_free) char *home = scratch_new();
    struct world world = {.home = home};
    SCOPED(party_done) struct party party;
    party_open(&party, &world, "first");
    uint64_t seed = 4;
    for (int i = 0; i < 1500; i++) {
        SCOPED(freep) char *name = xasprintf("file-%d", i);
        write_file(party.core.dir, name, &seed, 0);
    }
    struct error err;
    assert_ok(party_commit(&party, &err) && tidy(&party, &err));
    for (int step = 1; step <= 10; step++) {
        party.fault.requests = 0;
        party.fault.bytes_written = 0;
        write_file(party.core.dir, "file-7", &seed, step);
        assert_ok(party_commit(&party, &err) && tidy(&party, &err));
        assert_int_equal(party.fault.requests, 5);
        assert_true(party.fault.bytes_written < 4 * KIB);
    }
    bucket_done(&world.bucket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_at_any_request_leaves_a_whole_save),
        cmocka_unit_test(a_failure_of_any_request_is_made_good),
        cmocka_unit_test(a_writer_that_is_replaced_at_any_request_harms_nothing),
        cmocka_unit_test(a_commit_costs_what_changed_not_what_is_there),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
