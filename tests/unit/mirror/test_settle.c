/* Each kind of evidence that a save is whole, in its plainest case. bench/simulate_saves.c tries
 * them on random ways of saving. */
#include "base/str.h"
#include "base/units.h"
#include "mirror/settle/settle.h"
#include "unit.h"

enum { TICK_MS = 20, PRINT_EVERY_MS = 500, START_MS = 100000 };

struct folder {
    struct file_tree tree;
    struct settle settle;
    int64_t now_ms;
    uint64_t writes;
    enum evidence evidence; /* of the last verdict since the last write */
};

static void act(struct folder *folder, struct save_verdict verdict)
{
    struct nodes chosen = {0};
    if (verdict.action == SAVE_WAIT) {
        return;
    }
    if (verdict.action == SAVE_CAPTURE) {
        settle_choose(&folder->settle, &verdict, false, folder->now_ms, &chosen);
    }
    settle_accept(&folder->settle, &verdict, &chosen, folder->now_ms);
    folder->evidence = verdict.evidence;
    free(chosen.items);
}

static void pass_time(struct folder *folder, int64_t duration_ms, bool prints)
{
    for (int64_t passed_ms = TICK_MS; passed_ms <= duration_ms; passed_ms += TICK_MS) {
        folder->now_ms += TICK_MS;
        if (prints && passed_ms % PRINT_EVERY_MS == 0) {
            settle_progress(&folder->settle, folder->now_ms);
        }
        act(folder, settle_judge(&folder->settle, folder->now_ms));
    }
}

/* `how` is "open", "raw" for no known format, "zip", "proven" or "cut". */
static void write_file(struct folder *folder, const char *how, const char *path, int64_t size)
{
    int64_t time_ns = folder->now_ms * MILLISECOND_NS;
    const struct file_status status = {
        ENTRY_FILE, 0644, {++folder->writes, size, time_ns, time_ns}};
    struct node *node = file_tree_ensure(&folder->tree, path);
    for (struct node *dir = node->parent; dir->parent; dir = dir->parent) {
        file_tree_observe(&folder->tree, dir, &(struct file_status){ENTRY_DIR, 0755, {0}},
                          folder->now_ms);
    }
    file_tree_observe(&folder->tree, node, &status, folder->now_ms);
    node->had_event = true;
    enum proof proof = str_eq(how, "zip")      ? PROOF_CLOSED
                       : str_eq(how, "proven") ? PROOF_WHOLE
                       : str_eq(how, "cut")    ? PROOF_CUT
                                               : PROOF_NONE;
    struct file_look look = {
        node,
        {proof ? CONTENT_WEIGHTS : CONTENT_OTHER, proof, size, .sample = folder->writes},
        .is_open = str_eq(how, "open")};
    settle_note(&folder->settle, &(struct file_looks){&look, .len = 1},
                &(struct nodes){&node, .len = !look.is_open}, folder->now_ms);
    file_tree_sweep(&folder->tree);
    folder->evidence = EVIDENCE_NONE;
    pass_time(folder, TICK_MS, false);
}

/* The file that was written last turns out to have been open in a process that was killed. */
static void learn_of_kill(struct folder *folder, const char *path)
{
    struct node *node = file_tree_find(&folder->tree, path);
    struct file_look look = {node, node->content, .was_cut = true};
    folder->settle.has_ended = true;
    settle_note(&folder->settle, &(struct file_looks){&look, .len = 1}, &(struct nodes){0},
                folder->now_ms);
}

static void end(struct folder *folder, enum save_ending ending)
{
    folder->settle.has_ended = true;
    const struct save_verdict verdict = settle_end(&folder->settle, ending, folder->now_ms);
    act(folder, verdict);
    folder->evidence = verdict.evidence;
}

static int64_t number_in(const char *word)
{
    int64_t number = 0;
    assert_true(str_to_int(word, 0, INT32_MAX, &number));
    return number;
}

/* A step is "HOW PATH MEBIBYTES", "wait SECONDS", "train SECONDS", "killed PATH", "sigterm" or an
 * ending. */
static void play(struct folder *folder, const char *step)
{
    static const char *const endings[] = {
        [SAVE_ENDING_USER] = "sync",     [SAVE_ENDING_EXITED] = "exit",
        [SAVE_ENDING_OBEYED] = "obey",   [SAVE_ENDING_SIGNALLED] = "die",
        [SAVE_ENDING_CRASHED] = "crash", [SAVE_ENDING_REBOOTED] = "reboot",
    };
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, step, " ");
    const char *verb = words.items[0];
    if (words.len == 3) {
        write_file(folder, verb, words.items[1], number_in(words.items[2]) * MIB);
    } else if (str_eq(verb, "killed")) {
        learn_of_kill(folder, words.items[1]);
    } else if (words.len == 2) {
        pass_time(folder, number_in(words.items[1]) * SECOND_MS, str_eq(verb, "train"));
    } else if (str_eq(verb, "sigterm")) {
        settle_stop(&folder->settle, folder->now_ms, 0);
        pass_time(folder, TICK_MS, false);
    } else {
        size_t ending = 0;
        while (!str_eq(verb, endings[ending])) {
            assert_true(++ending < ARRAY_LEN(endings));
        }
        end(folder, (enum save_ending)ending);
    }
}

#define FIRST_SAVE "raw step-1/model 8, raw step-1/optimizer 8, train 6, "

TEST(each_save_has_its_evidence)
{
    static const struct {
        const char *steps;
        enum evidence evidence;
    } cases[] = {
        /* A save has the shape of an earlier one. */
        {FIRST_SAVE "raw step-2/model 8, raw step-2/optimizer 8, wait 1", EVIDENCE_SHAPE},
        {FIRST_SAVE "raw step-2/model 8, raw step-2/optimizer 8, crash", EVIDENCE_SHAPE},
        {FIRST_SAVE "raw step-2/model 8, wait 1, crash", EVIDENCE_NONE},
        /* After a crash, a file that is smaller needs proof, and a closed zip is none. */
        {"proven model 8, train 6, proven model 6, crash", EVIDENCE_SHAPE},
        {"zip model 8, train 6, zip model 6, crash", EVIDENCE_NONE},
        {"zip model 8, train 6, zip model 6, wait 1, crash", EVIDENCE_NONE},
        /* The script goes on. */
        {"raw model 8, train 4", EVIDENCE_NONE},
        {"raw model 8, train 6", EVIDENCE_PROGRESS},
        {FIRST_SAVE "raw step-2/model 8, train 6", EVIDENCE_NONE},
        {"raw model 8, wait 9", EVIDENCE_NONE},
        {"raw model 8, wait 11", EVIDENCE_REST},
        {"raw model 8, wait 8, raw optimizer 8, wait 11, raw other 8, wait 11", EVIDENCE_NONE},
        {"raw step-1/model 8, wait 1, open step-2/model 8", EVIDENCE_NEXT_SAVE},
        /* A number that keeps rising between rests counts saves, unless a word says otherwise. */
        {"raw 0 8, wait 4, raw 1 8, wait 4, raw 2 8, wait 4, raw 3 8, wait 1", EVIDENCE_PROGRESS},
        {"raw rank1/0 8, wait 4, raw rank1/1 8, wait 4, raw rank1/2 8, wait 4, raw rank1/3 8, wait "
         "1",
         EVIDENCE_PROGRESS},
        {"raw rank0 8, wait 4, raw rank1 8, wait 4, raw rank2 8, wait 4, raw rank3 8, wait 1",
         EVIDENCE_NONE},
        /* A file that is open or cut outweighs all. */
        {"open model 8, train 20", EVIDENCE_NONE},
        {"cut model 8, train 20, exit", EVIDENCE_NONE},
        {"open model 8, raw model 8, killed model, exit", EVIDENCE_NONE},
        {"raw model 8, train 20, open model 7, raw model 7, killed model, exit", EVIDENCE_NONE},
        /* The framework writes its last file. */
        {"raw checkpoint-5/training_args.bin 1, wait 20", EVIDENCE_NONE},
        {"raw checkpoint-5/training_args.bin 1, proven checkpoint-5/trainer_state.json 1, crash",
         EVIDENCE_FRAMEWORK},
        /* The script ends. */
        {"raw model 8, exit", EVIDENCE_ENDING},
        {"sigterm, raw model 8, obey", EVIDENCE_ENDING},
        {"sigterm, raw model 8, die", EVIDENCE_NONE},
        {"sigterm, raw model 8, crash", EVIDENCE_NONE},
        {"open model 4, sigterm, raw model 8, obey", EVIDENCE_NONE},
        {"raw model 8, sigterm, wait 20, obey", EVIDENCE_NONE},
        {"raw model 8, crash", EVIDENCE_NONE},
        {FIRST_SAVE "raw step-2/model 8, raw step-2/optimizer 8, reboot", EVIDENCE_NONE},
        /* The user vouches for it. */
        {"raw model 8, sync", EVIDENCE_USER},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct folder folder = {.now_ms = START_MS};
        SCOPED(strv_done) struct strv steps = {0};
        file_tree_init(&folder.tree);
        settle_init(&folder.settle, &folder.tree, 0, 0, 1);
        strv_split(&steps, cases[i].steps, ",");
        VEC_EACH(step, &steps) {
            play(&folder, *step);
        }
        settle_done(&folder.settle);
        file_tree_done(&folder.tree);
        if (folder.evidence != cases[i].evidence) {
            fail_msg("%s: the evidence is %d, not %d", cases[i].steps, folder.evidence,
                     cases[i].evidence);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_save_has_its_evidence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
