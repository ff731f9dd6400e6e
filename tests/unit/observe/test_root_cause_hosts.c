/* The job's cause from its hosts' logs, with the recordings of two hosts split as each saw them. */

#include "base/fs.h"
#include "base/str.h"
#include "base/units.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/root_cause_hosts.h"
#include "unit.h"

#define RAISED(tag, exception)                                                                     \
    tag "Traceback (most recent call last):\n" tag                                                 \
        "  File \"/opt/ml/code/train.py\", line 3, in <module>\n" tag "    main()\n" tag exception \
        "\n"
#define ENDED(rank, host, how)                                                                     \
    "spotter: rank " #rank " on " host " " how " at 2026-01-02T03:04:05.678Z\n"
#define LOST                                                                                       \
    "RuntimeError: [/gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:7."
#define OOM                                                                                        \
    "{\"Memory\": {\"Kills\": 1, \"MsAgo\": 900, \"PeakBytes\": 1048576, \"LimitBytes\": "         \
    "1048576}}"

enum { START_MS = 1000000 };

struct host {
    const char *log; /* all seen at one moment */
    int64_t at_ms;
    int code;
    int64_t stopped_ms;
    const char *evidence;
    const char *failure_file;
};

static struct diagnoser *start(size_t index)
{
    SCOPED(freep) char *name = xasprintf("algo-%zu", index + 1);
    return diagnoser_new(&(struct diagnoser_options){
        .program = "train.py", .code_dirs = (char *[]){"/opt/ml/code", NULL}, .host = name});
}

static json_t *conclude(struct diagnoser *diagnoser, struct host host)
{
    SCOPED_JSON json_t *evidence = host.evidence ? json_loads(host.evidence, 0, NULL) : NULL;
    json_t *diagnosis = diagnoser_conclude(
        diagnoser,
        &(struct diagnoser_end){.status.code = host.code,
                                .evidence = evidence,
                                .failure_file = host.failure_file,
                                .stopped_ms = host.stopped_ms ? START_MS + host.stopped_ms : 0});
    diagnoser_free(diagnoser);
    return diagnosis;
}

static json_t *diagnose(size_t index, struct host host)
{
    struct diagnoser *diagnoser = start(index);
    diagnoser_set_time(diagnoser, START_MS + host.at_ms);
    diagnoser_feed(diagnoser, 2, host.log, strlen(host.log));
    return conclude(diagnoser, host);
}

/* Takes both. The order of the list must make no difference. */
static json_t *assert_picked(json_t *first, json_t *second, size_t index, const char *reason)
{
    SCOPED_JSON json_t *both = json_pack("[o o]", first, second);
    SCOPED_JSON json_t *turned = json_pack("[O n O]", second, first);
    size_t picked;
    json_t *job = root_cause_hosts_pick(both, &picked);
    SCOPED_JSON json_t *again = root_cause_hosts_pick(turned, NULL);
    const char *found = json_get_str(job, "Reason");
    assert_string_equal(str_after(found, DIAGNOSER_PREFIX) ?: found, reason);
    assert_int_equal(picked, index);
    assert_true(json_equal(job, again));
    assert_null(json_object_get(job, "Clue"));
    return job;
}

/* A line comes every millisecond. Those that name no host are the first's. */
static json_t *replay(const char *name, size_t index, struct host host)
{
    SCOPED(freep) char *path = xasprintf("failures/recorded/%s.log", name);
    SCOPED(buf_done) struct buf log = {0};
    struct error err;
    assert_ok(fs_read(path, MIB, &log, &err));
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, log.data, "\n");
    struct diagnoser *diagnoser = start(index);
    for (size_t i = 0; i < lines.len; i++) {
        const char *second = str_after(lines.items[i], "[algo-2] ");
        const char *line = second ?: str_after(lines.items[i], "[algo-1] ") ?: lines.items[i];
        diagnoser_set_time(diagnoser, START_MS + (int64_t)i);
        if ((second != NULL) == (index == 1) && !str_starts(line, "###")) {
            diagnoser_feed(diagnoser, 2, line, strlen(line));
            diagnoser_feed(diagnoser, 2, "\n", 1);
        }
    }
    return conclude(diagnoser, host);
}

TEST(each_recording_gives_its_reason_from_the_two_halves)
{
    static const struct {
        const char *name;
        struct host hosts[2];
        size_t index;
        const char *reason;
    } cases[] = {
        {"torchrun-raise",
         {{.code = 1}, {.code = 1}},
         1,
         "ValueError: bad batch on rank 1 (train.py:6, rank 1 on algo-2)"},
        {"torchrun-kill", {{.code = 1}, {.code = 1}}, 1, "killed by SIGKILL (rank 1 on algo-2)"},
        {"torchrun-hang",
         {{.code = 1}, {.code = 1, .stopped_ms = 1}},
         0,
         "killed by SIGTERM (on algo-1)"},
        {"torchrun-hang-pgtimeout",
         {{.code = 1}, {.code = 1, .stopped_ms = 1}},
         0,
         "RuntimeError: Timed out waiting 15000ms for recv operation to complete (train.py:9, rank "
         "0 on algo-1); the cause of the wait is unknown; no error came from algo-2"},
        {"torchrun-ok",
         {{.stopped_ms = 99}, {.code = 3}},
         1,
         "train.py exited with code 3 after printing: [W1225 11:56:50.804839878 socket.cpp:207] "
         "[c10d] The hostname of the client socket cannot be retrieved. err=-3 (on algo-2)"},
        {"mpirun-raise",
         {{.code = 1}, {.stopped_ms = 99}},
         0,
         "ValueError: bad batch on rank 1 (mpi_train.py:7, rank 1)"},
        {"mpirun-kill",
         {{.code = 137}, {.stopped_ms = 99}},
         0,
         "killed by SIGKILL (rank 1 on algo-2)"},
        {"mpirun-kill",
         {{.code = 137}, {.stopped_ms = 99, .evidence = OOM}},
         0,
         "out of memory (peak 1.0 MiB, limit 1.0 MiB): killed by SIGKILL (rank 1 on algo-2)"},
        {"mpirun-kill",
         {{.code = 137, .evidence = OOM}, {.stopped_ms = 99, .evidence = "{}"}},
         0,
         "killed by SIGKILL (rank 1 on algo-2)"},
        {"mpirun-hang",
         {{.code = 1, .stopped_ms = 1}, {.code = 2}},
         1,
         "train.py exited with code 2 (on algo-2)"},
        {"mpirun-ok",
         {{.code = 3}, {.stopped_ms = 99}},
         0,
         "train.py exited with code 3 (on algo-1)"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_decref(assert_picked(replay(cases[i].name, 0, cases[i].hosts[0]),
                                  replay(cases[i].name, 1, cases[i].hosts[1]), cases[i].index,
                                  cases[i].reason));
    }
}

TEST(the_second_host_is_at_fault)
{
    static const char value_error[] = "ValueError: bad (train.py:3, rank 1 on algo-2)";
    static const struct {
        struct host hosts[2];
        const char *reason;
    } cases[] = {
        /* The victim prints first. */
        {{{RAISED("[rank 0] ", LOST), 0, .code = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 4000, .code = 1}},
         value_error},
        {{{RAISED("[rank 0] ", "ConnectionResetError: [Errno 104]"), 0, .code = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 4000, .code = 1}},
         value_error},
        {{{"", 0, 1, .failure_file = LOST},
          {RAISED("[rank 1] ", "ValueError: bad"), 4000, .code = 1}},
         value_error},
        {{{RAISED("[rank 0] ", LOST), 0, 1, .evidence = OOM},
          {ENDED(1, "algo-2", "killed by SIGKILL"), 50, 137, .evidence = OOM}},
         "out of memory (peak 1.0 MiB, limit 1.0 MiB): killed by SIGKILL (rank 1 on algo-2)"},
        /* The victim's error is of no known shape. */
        {{{RAISED("[rank 0] ", "KeyError: 1"), 5, .code = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 0, .stopped_ms = 5000}},
         value_error},
        {{{RAISED("[rank 0] ", "KeyError: 1"), 0, .code = 1},
          {ENDED(1, "algo-2", "killed by SIGKILL"), 50, .code = 137}},
         "killed by SIGKILL (rank 1 on algo-2)"},
        {{{ENDED(0, "algo-1", "exited with code 1"), 0, .code = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 50, .code = 1}},
         value_error},
        {{{RAISED("[rank 0] ", LOST), 0, .code = 1},
          {ENDED(1, "algo-2", "exited with code 3"), 50, .code = 3}},
         "train.py exited with code 3 (rank 1 on algo-2)"},
        /* Nothing else has failed. */
        {{{ENDED(1, "algo-1", "exited with code 0"), 0, .stopped_ms = 5000},
          {RAISED("[rank 2] ", "BrokenPipeError: 32"), 9, .code = 1}},
         "BrokenPipeError: 32 (train.py:3, rank 2 on algo-2); the script exited with code 0 on "
         "algo-1 (rank 1)"},
        /* It tells of its error only as it is being stopped. */
        {{{RAISED("[rank 0] ", LOST), 0, .code = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 6000, 1, .stopped_ms = 5000}},
         value_error},
        /* The first host outlived its error, or only took our SIGTERM badly. */
        {{{RAISED("[rank 0] ", "KeyError: 1"), -99000, .stopped_ms = 5000},
          {RAISED("[rank 1] ", "ValueError: bad"), 0, .code = 1}},
         value_error},
        {{{RAISED("[rank 0] ", "KeyError: 1"), 6000, 1, .stopped_ms = 5000},
          {RAISED("[rank 1] ", "ValueError: bad"), 0, .code = 1}},
         value_error},
        {{{"spotter: rank 0 on algo-1 killed by SIGKILL at 2026-01-02T03:04:05.678Z, after it was "
           "asked to stop\n",
           0, .stopped_ms = 1},
          {RAISED("[rank 1] ", "ValueError: bad"), 0, .code = 1}},
         value_error},
        /* Timeouts follow from another host's error, and explain a size that is absurd. */
        {{{"[Rank 3] Watchdog caught collective operation timeout\n", 600000, .code = 134},
          {RAISED("[rank 2] ", "torch.OutOfMemoryError: CUDA out of memory."), 0,
           .stopped_ms = 605000}},
         "torch.OutOfMemoryError: CUDA out of memory. (train.py:3, rank 2 on algo-2)"},
        {{{RAISED("[rank 0] ", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more "
                               "than 1EB memory."),
           900, .code = 1},
          {"[Rank 3] Watchdog caught collective operation timeout\n", 0, .code = 134}},
         "Watchdog caught collective operation timeout (rank 3 on algo-2); the cause of the wait "
         "is unknown"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_decref(assert_picked(diagnose(0, cases[i].hosts[0]), diagnose(1, cases[i].hosts[1]), 1,
                                  cases[i].reason));
    }
}

TEST(the_echoed_mpirun_command_tells_the_host_of_a_rank)
{
    static const char *const cases[][2] = {
        {"algo-1:2,algo-2:2,algo-3:2 -np 6", "rank 3 on algo-2"},
        {"algo-1,algo-2,algo-3,algo-4 -np 4 -map-by slot", "rank 3 on algo-4"},
        {"algo-1:2,algo-2:2 -np 4 --map-by node", "rank 3"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep)
        char *log = xasprintf("Executing command: mpirun --host %s python train.py\n%s",
                              cases[i][0], RAISED("[1,3]<stderr>:", "ValueError: bad"));
        SCOPED_JSON json_t *diagnosis = diagnose(0, (struct host){log, .code = 1});
        assert_owned_equal(
            xasprintf("AlgorithmError: ValueError: bad (train.py:3, %s)", cases[i][1]),
            json_get_str(diagnosis, "Reason"));
    }
}

static json_t *lost_host(int64_t at_ms)
{
    return json_pack("{ss ss ss sI}", "Kind", "host", "Host", "algo-2", "Reason",
                     "host algo-2 has died", "TimeMs", (json_int_t)at_ms + START_MS);
}

TEST(a_lost_host_outranks_effects_but_not_an_earlier_fault)
{
    const struct host victim = {RAISED("[rank 0] ", LOST), 0, .code = 1};
    const struct host raiser = {RAISED("[rank 0] ", "ValueError: bad"), 0, .code = 1};
    json_decref(assert_picked(diagnose(0, victim), lost_host(9000), 1, "host algo-2 has died"));
    json_decref(assert_picked(diagnose(0, raiser), lost_host(-10), 1, "host algo-2 has died"));
    SCOPED_JSON json_t *job = assert_picked(diagnose(0, raiser), lost_host(10), 0,
                                            "ValueError: bad (train.py:3, rank 0 on algo-1)");
    assert_owned_equal(json_compact(json_object_get(job, "Others")), "[\"host algo-2 has died\"]");
}

TEST(a_thousand_hosts_give_a_small_diagnosis)
{
    SCOPED_JSON json_t *all = json_array();
    assert_null(root_cause_hosts_pick(all, NULL));
    for (size_t i = 0; i < 1000; i++) {
        const char *log = i == 700 ? RAISED("", "ValueError: bad")
                          : i % 2  ? RAISED("", LOST)
                                   : RAISED("", "KeyError: 1");
        json_array_append_new(all, diagnose(i, (struct host){log, i == 700 ? 0 : 5, .code = 1}));
    }
    SCOPED_JSON json_t *job = root_cause_hosts_pick(all, NULL);
    assert_string_equal(json_get_str(job, "Host"), "algo-701");
    const json_t *effects = json_object_get(job, "Effects");
    assert_contains(json_string_value(json_array_get(effects, 0)),
                    "Connection closed by peer [10.0.0.2]:7. (train.py:3, on algo-2)");
    assert_string_equal(json_string_value(json_array_get(effects, 20)),
                        "and those of 480 more hosts");
    assert_in_range(json_dumpb(job, NULL, 0, JSON_COMPACT), 0, 8 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_recording_gives_its_reason_from_the_two_halves),
        cmocka_unit_test(the_second_host_is_at_fault),
        cmocka_unit_test(the_echoed_mpirun_command_tells_the_host_of_a_rank),
        cmocka_unit_test(a_lost_host_outranks_effects_but_not_an_earlier_fault),
        cmocka_unit_test(a_thousand_hosts_give_a_small_diagnosis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
