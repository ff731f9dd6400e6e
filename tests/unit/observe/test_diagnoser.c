/* The logs under failures/, each with the reason that cases.json gives it, and the limits. */

#include "base/fs.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/fault.h"
#include "observe/text/word_search.h"
#include "unit.h"

#define UNCAUGHT(exception)                                                                        \
    "Traceback (most recent call last):\n"                                                         \
    "  File \"/opt/ml/code/train.py\", line 3, in <module>\n"                                      \
    "    main()\n" exception "\n"
#define CAUGHT(exception)                                                                          \
    "Traceback (most recent call last):\n"                                                         \
    "  File \"/opt/ml/code/train.py\", line 9, in fetch\n"                                         \
    "    get()\n" exception "\n"

static struct diagnoser *start(const char *host)
{
    return diagnoser_new(&(struct diagnoser_options){
        .program = "train.py",
        .code_dirs = (char *[]){"/opt/ml/code", NULL},
        .host = host,
    });
}

static void say(struct diagnoser *diagnoser, int fd, const char *text, int times)
{
    for (int i = 0; i < times; i++) {
        diagnoser_feed(diagnoser, fd, text, strlen(text));
    }
}

static json_t *conclude(struct diagnoser *diagnoser, int code)
{
    return diagnoser_conclude(diagnoser, &(struct diagnoser_end){.status.code = code});
}

static void assert_reason(struct diagnoser *diagnoser, int code, const char *expected)
{
    SCOPED_JSON json_t *diagnosis = conclude(diagnoser, code);
    assert_string_equal(str_after(json_get_str(diagnosis, "Reason"), "AlgorithmError: "), expected);
    diagnoser_free(diagnoser);
}

/* In pieces of at most `most` bytes. */
static json_t *diagnose(const json_t *given, const struct buf *log, size_t most, uint64_t seed)
{
    SCOPED(diagnoser_freep) struct diagnoser *diagnoser = start(json_get_str(given, "Host"));
    for (size_t at = 0; at < log->len;) {
        size_t len = most < log->len ? 1 + random_next(&seed) % most : log->len;
        len = MIN(len, log->len - at);
        diagnoser_feed(diagnoser, 2, log->data + at, len);
        at += len;
    }
    int signal = (int)json_get_int(given, "Signal", 0);
    struct diagnoser_end end = {
        .status = {signal ? 128 + signal : (int)json_get_int(given, "Code", 1), signal},
        .evidence = json_object_get(given, "Evidence"),
        .failure_file = json_get_str(given, "FailureFile"),
    };
    return end.status.code == 0 ? diagnoser_notice(diagnoser) ?: json_object()
                                : diagnoser_conclude(diagnoser, &end);
}

/* The reason without its prefix, or the notice of a script that exited with 0. */
static const char *words_of(const json_t *diagnosis)
{
    const char *reason = json_get_str(diagnosis, "Reason");
    return reason ? str_after(reason, "AlgorithmError: ") : json_get_str(diagnosis, "Summary") ?: "";
}

static json_t *diagnose_in_any_pieces(const json_t *given, const struct buf *log)
{
    static const size_t sizes[] = {1, 7, 300};
    json_t *whole = diagnose(given, log, SIZE_MAX, 0);
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        SCOPED_JSON json_t *cut = diagnose(given, log, sizes[i], i + 1);
        SCOPED(freep) char *expected = json_compact(whole);
        assert_owned_equal(json_compact(cut), expected);
    }
    return whole;
}

static json_t *read_cases(void)
{
    json_t *cases;
    struct error err;
    assert_ok(json_read("failures/cases.json", MIB, &cases, &err));
    return cases;
}

static void read_log(const json_t *given, struct buf *log)
{
    SCOPED(freep) char *path = xasprintf("failures/%s.log", json_get_str(given, "Log"));
    struct error err;
    assert_ok(fs_read(path, MIB, log, &err));
}

TEST(each_log_gives_its_reason_however_it_is_cut)
{
    SCOPED_JSON json_t *cases = read_cases();
    int wrong = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *given = json_array_get(cases, i);
        SCOPED(buf_done) struct buf log = {0};
        read_log(given, &log);
        SCOPED_JSON json_t *diagnosis = diagnose_in_any_pieces(given, &log);
        const char *reason = words_of(diagnosis);
        SCOPED(freep)
        char *effects = json_compact(json_object_get(diagnosis, "Effects") ?: diagnosis);
        if (!str_eq(reason, json_get_str(given, "Reason")) ||
            !strstr(effects, json_get_str(given, "Effect") ?: "")) {
            print_error("%s: %s\n    effects: %s\n", json_get_str(given, "Log"), reason, effects);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

TEST(spliced_and_damaged_logs_keep_the_limits)
{
    SCOPED_JSON json_t *cases = read_cases();
    uint64_t seed = 5;
    for (int round = 0; round < 150; round++) {
        SCOPED(buf_done) struct buf mixed = {0};
        const json_t *given = NULL;
        for (int piece = 0; piece < 8; piece++) {
            SCOPED(buf_done) struct buf log = {0};
            given = json_array_get(cases, random_next(&seed) % json_array_size(cases));
            read_log(given, &log);
            size_t from = random_next(&seed) % log.len;
            log.data[random_next(&seed) % log.len] = (char)random_next(&seed);
            buf_add(&mixed, log.data + from, MIN(log.len - from, 1500));
        }
        SCOPED_JSON json_t *diagnosis = diagnose_in_any_pieces(given, &mixed);
        bool failed = json_get_int(given, "Code", 1) != 0;
        assert_in_range(utf8_count(json_get_str(diagnosis, failed ? "Reason" : "Summary") ?: ""),
                        failed ? 20 : 0, DIAGNOSER_REASON_MAX);
    }
}

TEST(a_long_message_leaves_the_place_in_the_lead)
{
    SCOPED(buf_done) struct buf log = {0};
    buf_add_str(&log, UNCAUGHT("ValueError:"));
    buf_set_len(&log, log.len - 1);
    for (int i = 0; i < 9000; i++) {
        buf_add_str(&log, " \xc3\xa9t\xc3\xa9");
    }
    SCOPED_JSON json_t *diagnosis = diagnose_in_any_pieces(NULL, &log);
    const char *reason = json_get_str(diagnosis, "Reason");
    SCOPED(freep) char *lead = xstrndup(reason, utf8_prefix(reason, DIAGNOSER_LEAD_MAX));
    assert_contains(lead, "\xc3\xa9... (train.py:3)");
    assert_int_equal(utf8_count(reason), DIAGNOSER_REASON_MAX);
}

TEST(a_traceback_is_blamed_only_if_the_job_did_not_go_on)
{
    static const char blamed[] = "KeyError: 1 (train.py:3)";
    static const struct {
        const char *traceback;
        int fd, lines, code;
        const char *reason;
    } rows[] = {
        {UNCAUGHT("KeyError: 1"), 2, 30, 1, blamed},
        {UNCAUGHT("KeyError: 1"), 1, 10, 1, blamed},
        {UNCAUGHT("KeyError: 1"), 1, 0, 255, blamed},
        {UNCAUGHT("KeyError: 1"), 1, 1, 7, "train.py exited with code 7"},
        {UNCAUGHT("KeyError: 1"), 1, 100, 1,
         "train.py exited with code 1 after printing: KeyError: 1 (train.py:3)"},
        {UNCAUGHT("KeyError: 1"), 2, 500, 1, "train.py exited with code 1 after printing: step"},
        {CAUGHT("KeyError: 1"), 1, 0, 2, "KeyError: 1 (train.py:9)"},
        {CAUGHT("KeyError: 1"), 1, 1, 1, "train.py exited with code 1"},
        {CAUGHT("KeyError: 1"), 2, 10, 3, "train.py exited with code 3"},
        {UNCAUGHT("OSError: 0") UNCAUGHT("KeyError: 1"), 1, 0, 1, blamed},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct diagnoser *diagnoser = start(NULL);
        say(diagnoser, 2, rows[i].traceback, 1);
        say(diagnoser, rows[i].fd, "step\n", rows[i].lines);
        assert_reason(diagnoser, rows[i].code, rows[i].reason);
    }
}

#define LOGGED(exception) "ERROR:root:no cache\n" UNCAUGHT(exception)

/* `epochs` lines follow the traceback on stdout, `pause_ms` apart, and then `last` on stderr. */
static struct diagnoser *go_on_after(const char *traceback, int epochs, int pause_ms,
                                     const char *last)
{
    struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2, traceback, 1);
    for (int i = 0; i < epochs; i++) {
        SCOPED(freep) char *line = xasprintf("epoch %d\n", i);
        diagnoser_set_time(diagnoser, (int64_t)(i + 1) * pause_ms);
        say(diagnoser, 1, line, 1);
    }
    diagnoser_set_time(diagnoser, (int64_t)(epochs + 1) * pause_ms);
    say(diagnoser, 2, last, 1);
    return diagnoser;
}

TEST(a_traceback_that_the_script_outlived_is_not_the_cause)
{
    static const char gave_up[] = "train.py exited with code 1 after printing: too slow";
    static const struct {
        const char *traceback;
        int epochs, pause_ms;
        const char *last, *reason;
    } rows[] = {
        {LOGGED("OSError: 2"), 10, 1000, "too slow\n", gave_up},
        {LOGGED("OSError: 2"), 10, 0, "too slow\n", gave_up},
        {LOGGED("OSError: 2"), 0, 5000, "too slow\n", gave_up},
        {UNCAUGHT("OSError: 2"), 10, 0, "too slow\n", gave_up},
        {LOGGED("OSError: 2"), 10, 0, "", "train.py exited with code 1"},
        {LOGGED("OSError: 2"), 0, 0, "too slow\n",
         "train.py exited with code 1 after printing: too slow; before it: OSError: 2"},
        {UNCAUGHT("OSError: 2"), 10, 1000, "",
         "train.py exited with code 1 after printing: OSError: 2 (train.py:3)"},
        {LOGGED("OSError: 2"), 1, 0, "ERROR:root:no data\n",
         "train.py exited with code 1 after printing: ERROR:root:no data; before it: OSError: 2"},
        {LOGGED("OSError: 2"), 1, 2000, "",
         "train.py exited with code 1 after printing: OSError: 2 (train.py:3)"},
        /* These did not go on. */
        {LOGGED("OSError: 2"), 0, 0, "ERROR:root:failed\n", "OSError: 2 (train.py:3)"},
        {LOGGED("OSError: 2"), 0, 0, "", "OSError: 2 (train.py:3)"},
        {LOGGED("OSError: No file."), 0, 0, "Try another\n", "OSError: No file. (train.py:3)"},
        {UNCAUGHT("OSError: 2"), 0, 0, "Try another\n",
         "OSError: 2 (train.py:3); after it: Try another"},
        {UNCAUGHT("OSError: 2"), 0, 9000, "wandb: Synced 5 files\n", "OSError: 2 (train.py:3)"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        assert_reason(
            go_on_after(rows[i].traceback, rows[i].epochs, rows[i].pause_ms, rows[i].last), 1,
            rows[i].reason);
    }
}

#define EXITED "train.py exited with code 1 after printing: "
#define NO_APEX "ModuleNotFoundError: No module named 'apex'"
#define PROBED                                                                                     \
    "Traceback (most recent call last):\n  File \"<string>\", line 1, in <module>\n" NO_APEX "\n"

TEST(a_failed_import_is_not_the_cause_if_another_reason_follows)
{
    static const char *const rows[][3] = {
        {UNCAUGHT(NO_APEX), "dataset has 0 rows\n",
         EXITED "dataset has 0 rows; before it: " NO_APEX},
        {UNCAUGHT(NO_APEX), "using native amp\nthe data is empty\n",
         EXITED "the data is empty; before it: " NO_APEX},
        {PROBED, "cp: cannot stat 'a'\n", EXITED "cp: cannot stat 'a'; before it: " NO_APEX},
        /* These may well be effects. */
        {UNCAUGHT(NO_APEX), "cp: cannot stat 'a'\n",
         NO_APEX " (train.py:3); after it: cp: cannot stat 'a'"},
        {UNCAUGHT(NO_APEX), "the training has failed\n",
         NO_APEX " (train.py:3); after it: the training has failed"},
        {UNCAUGHT(NO_APEX), "cleaning up\n", NO_APEX " (train.py:3); after it: cleaning up"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        assert_reason(go_on_after(rows[i][0], 0, 0, rows[i][1]), 1, rows[i][2]);
    }
}

TEST(a_verdict_after_the_steps_leads)
{
    static const struct {
        const char *traceback;
        int epochs;
        const char *reason;
    } rows[] = {
        {"", 5, EXITED "0.29 is below the gate"},
        {"", 1, "train.py exited with code 1"},
        {LOGGED("OSError: 2"), 5, EXITED "0.29 is below the gate"},
        {UNCAUGHT(NO_APEX), 5, EXITED "0.29 is below the gate; before it: " NO_APEX},
        {UNCAUGHT("OSError: 2"), 30, EXITED "0.29 is below the gate; before it: OSError: 2"},
        {UNCAUGHT("OSError: 2"), 5, "OSError: 2 (train.py:3)"}, /* stdout may only lag */
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct diagnoser *diagnoser = go_on_after(rows[i].traceback, rows[i].epochs, 0, "");
        say(diagnoser, 1, "0.29 is below the gate\n", 1);
        assert_reason(diagnoser, 1, rows[i].reason);
    }
}

TEST(a_verdict_that_is_read_together_with_a_failed_import_is_named_too)
{
    for (int64_t later_ms = 0; later_ms <= 500; later_ms += 500) {
        struct diagnoser *diagnoser = go_on_after("", 5, 0, "");
        say(diagnoser, 1, "0.29 is below the gate\n", 1);
        diagnoser_set_time(diagnoser, later_ms);
        say(diagnoser, 2, UNCAUGHT(NO_APEX), 1);
        assert_reason(diagnoser, 1,
                      later_ms ? NO_APEX " (train.py:3)"
                               : NO_APEX " (train.py:3); on stdout: 0.29 is below the gate");
    }
}

#define DURING "\nDuring handling of the above exception, another exception occurred:\n\n"
#define CALLING(function, exception)                                                               \
    UNCAUGHT("  File \"/opt/ml/code/train.py\", line 7, in " function "\n    x\n" exception)
#define STEPS "step 1\nstep 2\nstep 3\n"

TEST(an_exception_leads_unless_its_handler_got_over_it)
{
    static const char memory_then_label[] =
        UNCAUGHT("MemoryError: batch 64") DURING UNCAUGHT("ValueError: label");
    static const char memory_leads[] = "MemoryError: batch 64 (train.py:3); then ValueError: label";
    static const char *const rows[][3] = {
        {"falling back to batch 32\n" STEPS, memory_then_label,
         "ValueError: label (train.py:3); while handling MemoryError: batch 64"},
        {STEPS "falling back to batch 32\n", memory_then_label, memory_leads},
        {"falling back to eager attention\n" STEPS, memory_then_label, memory_leads},
        {"", CALLING("fit", "MemoryError") DURING CALLING("fit", "ValueError"),
         "ValueError (train.py:7); while handling MemoryError"},
        {"", CALLING("fit", "MemoryError") DURING CALLING("save", "ValueError"),
         "MemoryError (train.py:7); then ValueError"},
        {"", UNCAUGHT("FileNotFoundError: a") DURING UNCAUGHT("NameError: model"),
         "FileNotFoundError: a (train.py:3); then NameError: model"},
        {"", CALLING("fit", "KeyError: 1") DURING CALLING("notify", "OSError: down"),
         "KeyError: 1 (train.py:7); then OSError: down"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct diagnoser *diagnoser = start(NULL);
        say(diagnoser, 1, rows[i][0], 1);
        say(diagnoser, 2, rows[i][1], 1);
        assert_reason(diagnoser, 1, rows[i][2]);
    }
}

TEST(a_script_that_exits_with_0_gets_a_notice_only_of_a_last_crash)
{
    static const struct {
        const char *errors;
        int epochs, pause_ms;
        const char *named;
    } rows[] = {
        {LOGGED("OSError: 2"), 0, 0, "OSError: 2 (train.py:3)"},
        {CAUGHT("OSError: 2"), 1, 100, "OSError: 2 (train.py:9)"},
        {"run.sh: line 3:  4711 Killed    python train.py\n", 0, 0, "killed by SIGKILL"},
        {"Error: no labels\n", 0, 0, "Error: no labels"},
        {"Error: no labels\n", 1, 0, NULL},
        {LOGGED("OSError: 2"), 5, 0, NULL},
        {LOGGED("OSError: 2"), 0, 3600000, NULL},
        {"Exception ignored in: <function close>\n" CAUGHT("OSError: 2"), 0, 0, NULL},
        {UNCAUGHT("KeyboardInterrupt"), 0, 0, NULL},
        {"Test Error: 0.12\n", 0, 0, NULL},
        {"Test Error:\n Accuracy: 64%\n", 0, 0, NULL},
        {"Mean Squared Error: 0.25 (over 5 folds)\n", 0, 0, NULL},
        {"Error rate on the test set: 3%\n", 0, 0, NULL},
        {"could not plot the curve\n", 0, 0, NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        SCOPED(diagnoser_freep)
        struct diagnoser *diagnoser =
            go_on_after(rows[i].errors, rows[i].epochs, rows[i].pause_ms, "");
        SCOPED_JSON json_t *notice = diagnoser_notice(diagnoser);
        SCOPED(freep)
        char *expected =
            xasprintf("train.py exited with code 0 after printing: %s", rows[i].named ?: "");
        assert_string_equal(words_of(notice), rows[i].named ? expected : "");
    }
}

TEST(a_failed_step_is_the_reason)
{
    static const char step[] = "install requirements.txt: Failed building wheel for fast";
    struct diagnoser_end end = {.status.code = 1, .failed_step = step};
    SCOPED(diagnoser_freep) struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2, UNCAUGHT("KeyError: 1"), 1);
    SCOPED_JSON json_t *diagnosis = diagnoser_conclude(diagnoser, &end);
    assert_string_equal(json_get_str(diagnosis, "Cause"), step);
}

TEST(without_a_known_shape_the_last_complaint_is_quoted)
{
    static const struct {
        int code;
        const char *output;
        const char *errors;
        const char *words;
    } rows[] = {
        {1, "loading\nTraining failed: loss is NaN\n", "", "Training failed: loss is NaN"},
        {1, "An error occurred: 'x'\n", "Some weights were not used\n", "An error occurred: 'x'"},
        {2, "", "2025-01-31 14:05:09,123 - root - ERROR - no labels\nclosing\n",
         "root - ERROR - no labels"},
        {2, "", "tar: a.tar: Cannot open: No such file\ntar: Error is not recoverable\n",
         "tar: a.tar: Cannot open: No such file"},
        {2, "", "run.sh: 3: DATA: parameter not set\n", "run.sh: 3: DATA: parameter not set"},
        {126, "", "run.sh: line 2: ./go: Permission denied\n",
         "run.sh: line 2: ./go: Permission denied"},
        {1, "", "FATAL Flags parsing error: Unknown flag 'lr'\nPass --helpshort to see help.\n",
         "FATAL Flags parsing error: Unknown flag 'lr'"},
        {1, "",
         "Could not override 'lr'.\nTo append use +lr=3\n    full_key: lr\n\n"
         "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
         "Could not override 'lr'."},
        {1, "", "no labels\nwandb: Synced 5 files\nwandb: Find logs at: ./wandb\n", "no labels"},
        {1, "val_error=0.12 errors: 3\nerror rate: 3%\n", "INFO:root:epoch 3 done\n", NULL},
        {1, "download failed, trying again\n1\n2\n3\n4\n5\n", "", NULL},
        {3, "", "WARNING: cannot use the GPU\n", NULL},
        {5, "", "spotter: warning: report.json: write: No space left on device\n", NULL},
        {4,
         "Cannot read the labels\nCommand failed with exit code 4. Traceback: Traceback (most "
         "recent call last):\n  File \"/opt/ml/input/data/sm_drivers/common/utils.py\", line 9, in "
         "run\nsubprocess.CalledProcessError: Command 'x' returned non-zero exit status 4.\n\n"
         "An error occurred with exit code 4\n",
         "", "Cannot read the labels"},
        {3, "", "epoch 3 done\n", NULL},
        {1,
         "{\"level\": \"info\", \"msg\": \"start\", \"error\": null}\n"
         "{\"level\": \"error\", \"msg\": \"train failed\", \"exc\": \"Traceback:\\n  File a\\n"
         "KeyError: 'label'\\n\"}\n{\"level\": \"info\", \"msg\": \"failed runs\", \"errors\": "
         "1}\n",
         "", "train failed: KeyError: 'label'"},
        {2, "",
         "level=info msg=\"cannot cache\"\nlevel=error msg=\"empty data\"\nlevel=info msg=bye\n",
         "level=error msg=\"empty data\""},
        {2, "{'step': 1, 'error': None}\n{\"errors\": 0}\n", "", NULL},
        {255, "", "failed to load the cache\nno words at a.pl line 1.\n",
         "no words at a.pl line 1."},
        {255, "", "failed to load the cache, rebuilding\nno words\n", "no words"},
        {1, "", "failed after retrying\nclosing\n", "failed after retrying"},
        {1, "",
         "Error: no GPU\n    at a (a.js:1:1)\nnode:internal/promises:389\n      new Rejection();\n"
         "      ^\n\nUnhandledRejection: labels differ\n    at b (node:c:1:1)\n\nNode.js "
         "v20.20.2\n",
         "UnhandledRejection: labels differ"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct diagnoser *diagnoser = start(NULL);
        say(diagnoser, 1, rows[i].output, 1);
        say(diagnoser, 2, rows[i].errors, 1);
        SCOPED(freep)
        char *reason = xasprintf("train.py exited with code %d%s%s", rows[i].code,
                                 rows[i].words ? " after printing: " : "", rows[i].words ?: "");
        assert_reason(diagnoser, rows[i].code, reason);
    }
}

TEST(an_error_outlasts_the_output_that_a_program_flushes_as_it_exits)
{
    for (int64_t later_ms = 0; later_ms <= 5000; later_ms += 5000) {
        struct diagnoser *diagnoser = start(NULL);
        say(diagnoser, 2, "odd labels at train.pl line 9.\n", 1);
        diagnoser_set_time(diagnoser, later_ms);
        say(diagnoser, 1, "step\n", 400);
        assert_reason(
            diagnoser, 255,
            later_ms
                ? "train.py exited with code 255"
                : "train.py exited with code 255 after printing: odd labels at train.pl line 9.");
    }
}

TEST(a_box_is_read_without_unicode_and_with_a_wrapped_path)
{
    struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2,
        "+- Traceback (most recent call last) --+\n"
        "| /opt/ml/code/models/vision/backbones |\n"
        "| /resnet.py:61 in forward             |\n"
        "|                                      |\n"
        "| > 61 |   check(x)                    |\n"
        "+--------------------------------------+\n"
        "ValueError: the batch has three\n"
        "dimensions\n"
        "closing\n",
        1);
    assert_reason(diagnoser, 1,
                  "ValueError: the batch has three dimensions "
                  "(models/vision/backbones/resnet.py:61); after it: closing");
}

TEST(a_progress_bar_shows_that_the_job_went_on)
{
    struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2, UNCAUGHT("KeyError: 1"), 1);
    say(diagnoser, 2, "\r 5%|#  | 5/100", 5000);
    assert_reason(diagnoser, 1, "train.py exited with code 1");
}

TEST(the_cause_outlasts_thousands_of_other_faults)
{
    struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2, CAUGHT("TimeoutError: again") "retrying\n", 1000);
    for (int rank = 2000; rank >= 0; rank--) {
        SCOPED(freep)
        char *text = xasprintf("[rank%d]: Traceback (most recent call last):\n"
                               "[rank%d]:   File \"/opt/ml/code/train.py\", line 3, in <module>\n"
                               "[rank%d]: %s\n",
                               rank, rank, rank,
                               rank == 1500 ? "KeyError: 1" : "OSError: Connection closed by peer");
        say(diagnoser, 2, text, 1);
    }
    assert_reason(diagnoser, 1, "KeyError: 1 (train.py:3, rank 1500)");
}

TEST(a_huge_traceback_keeps_both_its_ends)
{
    SCOPED(diagnoser_freep) struct diagnoser *diagnoser = start(NULL);
    say(diagnoser, 2, UNCAUGHT("    pass"), 1);
    say(diagnoser, 2, "  File \"/opt/ml/code/tree.py\", line 8, in walk\n    walk()\n", 20000);
    say(diagnoser, 2, "RecursionError: too deep\n", 1);
    SCOPED_JSON json_t *diagnosis = conclude(diagnoser, 1);
    const char *text = json_get_str(diagnosis, "Traceback");
    assert_true(str_starts(text, "Traceback") && str_ends(text, "RecursionError: too deep\n"));
    assert_in_range(strlen(text), 1, FAULT_TEXT_MAX_BYTES);
    assert_string_equal(json_get_str(diagnosis, "File"), "/opt/ml/code/tree.py");
}

TEST(a_word_is_found_wherever_it_lies)
{
    static const char word[] = "Killed";
    struct word_search *search = word_search_new();
    word_search_add(search, word);
    for (size_t len = 6; len < 50; len++) {
        for (size_t at = 0; at + 6 <= len; at++) {
            SCOPED(freep) char *text = memset(xmalloc(len), 'l', len);
            assert_null(word_search_find(search, text, len));
            memcpy(text + at, word, sizeof(word) - 1);
            assert_ptr_equal(word_search_find(search, text, len), text + at);
            assert_null(word_search_find(search, text, at + 5));
        }
    }
    word_search_free(search);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_log_gives_its_reason_however_it_is_cut),
        cmocka_unit_test(spliced_and_damaged_logs_keep_the_limits),
        cmocka_unit_test(a_long_message_leaves_the_place_in_the_lead),
        cmocka_unit_test(a_traceback_is_blamed_only_if_the_job_did_not_go_on),
        cmocka_unit_test(a_traceback_that_the_script_outlived_is_not_the_cause),
        cmocka_unit_test(a_failed_import_is_not_the_cause_if_another_reason_follows),
        cmocka_unit_test(a_verdict_after_the_steps_leads),
        cmocka_unit_test(a_verdict_that_is_read_together_with_a_failed_import_is_named_too),
        cmocka_unit_test(an_exception_leads_unless_its_handler_got_over_it),
        cmocka_unit_test(a_script_that_exits_with_0_gets_a_notice_only_of_a_last_crash),
        cmocka_unit_test(a_failed_step_is_the_reason),
        cmocka_unit_test(without_a_known_shape_the_last_complaint_is_quoted),
        cmocka_unit_test(an_error_outlasts_the_output_that_a_program_flushes_as_it_exits),
        cmocka_unit_test(a_box_is_read_without_unicode_and_with_a_wrapped_path),
        cmocka_unit_test(a_progress_bar_shows_that_the_job_went_on),
        cmocka_unit_test(the_cause_outlasts_thousands_of_other_faults),
        cmocka_unit_test(a_huge_traceback_keeps_both_its_ends),
        cmocka_unit_test(a_word_is_found_wherever_it_lies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
