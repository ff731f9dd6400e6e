/* Which changes make a whole save: a folder's history in a line, and the verdicts that follow. */
#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/settle/crash_doubt.h"
#include "mirror/settle/settle.h"
#include "unit.h"

/* A history is words, each of which takes a millisecond:
 *   PATH     writes a file of no known format; with a last "!" a whole one, "~" a cut one,
 *            "*" one that stays open, "+" a large one that stays open, "." a tiny one
 *   PATH/    makes a folder          PATH>TO  makes a link, or a pointer file
 *   -PATH    removes                 +SECONDS waits
 *   =        commits all that is there
 *   X        the writers die; without it, a CRASH comes at the end
 *   @H/N     commits all that is there as the work of host H of N; we are then host 1 of 2 */
struct row {
    const char *history;
    enum settle_phase phase;
    const char *verdicts; /* on what is not a folder: "PATH" is committed, "PATH?" set aside */
};

struct scene {
    struct manifest manifest;
    struct file_tree folder;
    int64_t now_ms;
};

static struct node *touch(struct scene *scene, const char *path, enum entry_type type, int64_t size)
{
    if (strchr(path, '/')) {
        SCOPED(freep) char *parent = path_dir(path);
        touch(scene, parent, ENTRY_DIR, 0);
    }
    struct node *node = file_tree_ensure(&scene->folder, path);
    struct file_status seen = {type, 0644, {1, size, scene->now_ms * 1000000, scene->now_ms}};
    file_tree_observe(&scene->folder, node, &seen, scene->now_ms);
    return node;
}

static void commit_all(struct scene *scene, size_t host, size_t hosts)
{
    for (size_t i = scene->folder.pending.len; i-- > 0;) {
        struct node *node = scene->folder.pending.items[i];
        struct entry entry = {.type = node->seen.type,
                              .mode = node->seen.mode,
                              .size = node->seen.stamp.size,
                              .mtime_ns = node->seen.stamp.mtime_ns,
                              .checked = node->format == CHECKPOINT_WHOLE,
                              .host = host,
                              .hosts = hosts};
        manifest_apply(&scene->manifest, node->path, &entry);
        file_tree_hold(&scene->folder, node, entry.type ? &node->seen.stamp : NULL, scene->now_ms);
    }
    file_tree_sweep(&scene->folder);
}

static void write_file(struct scene *scene, char *word)
{
    char *last = word + strlen(word) - 1;
    char mark = *last;
    if (strchr("!~*+./", mark)) {
        *last = '\0';
    }
    char *arrow = strchr(word, '>');
    if (arrow) {
        *arrow = '\0';
    }
    enum entry_type type = mark == '/'                                             ? ENTRY_DIR
                           : arrow && !frameworks_is_text_pointer(path_base(word)) ? ENTRY_LINK
                                                                                   : ENTRY_FILE;
    int64_t size = mark == '.' ? 5 : mark == '+' ? scene->now_ms * KIB : 100 * KIB;
    struct node *node = touch(scene, word, type, size);
    file_tree_set_target(&scene->folder, node, xstrdup(arrow ? arrow + 1 : NULL));
    node->probed = true;
    node->writing = mark == '*' || mark == '+';
    node->format = mark == '!'   ? CHECKPOINT_WHOLE
                   : mark == '~' ? CHECKPOINT_TORN
                                 : CHECKPOINT_UNKNOWN;
}

static void die(struct scene *scene)
{
    scene->folder.died_ms = scene->now_ms;
    crash_doubt_cast_doubt(&scene->folder, scene->now_ms);
}

static void play(struct scene *scene, const char *history)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, history, " ");
    VEC_EACH(word, &words) {
        scene->now_ms++;
        if (**word == '=') {
            commit_all(scene, scene->folder.host, scene->folder.hosts);
        } else if (**word == '@') {
            scene->folder.host = 1;
            scene->folder.hosts = 2;
            commit_all(scene, (size_t)((*word)[1] - '0'), (size_t)((*word)[3] - '0'));
        } else if (**word == 'X') {
            die(scene);
        } else if (**word == '+') {
            scene->now_ms += (int64_t)(strtod(*word, NULL) * 1000);
        } else if (**word == '-') {
            file_tree_observe(&scene->folder, file_tree_find(&scene->folder, *word + 1),
                              &(struct file_status){0}, scene->now_ms);
            file_tree_sweep(&scene->folder);
        } else {
            write_file(scene, *word);
        }
    }
}

static void check(const struct row *row)
{
    struct scene scene = {.now_ms = HOUR_MS};
    file_tree_init(&scene.folder, &scene.manifest);
    play(&scene, row->history);
    if (row->phase == SETTLE_END_ABNORMAL && scene.folder.died_ms == NEVER_MS) {
        die(&scene);
    }
    VEC_EACH(node, &scene.folder.pending) {
        (*node)->writing &= row->phase <= SETTLE_END_UNKNOWN;
    }
    settle(&scene.folder, &(struct settle_moment){scene.now_ms, row->phase, false});
    SCOPED(strv_done) struct strv found = {0};
    VEC_EACH(item, &scene.folder.pending) {
        const struct node *node = *item;
        bool is_gone = node->seen.type == ENTRY_NONE;
        if (node->verdict != VERDICT_WAIT && !node->first) {
            strv_addf(&found, "%s%s%s", is_gone ? "-" : "", node->path,
                      node->verdict == VERDICT_ASIDE ? "?" : "");
        }
    }
    strv_sort(&found);
    SCOPED(freep) char *text = strv_join(&found, " ");
    file_tree_done(&scene.folder);
    manifest_done(&scene.manifest);
    if (!str_eq(text, row->verdicts)) {
        fail_msg("after \"%s\": \"%s\", not \"%s\"", row->history, text, row->verdicts);
    }
}

#define CHECK_ALL(rows)                                                                            \
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {                                                 \
        check(&(rows)[i]);                                                                         \
    }

#define LIVE SETTLE_RUNNING
#define ONCE SETTLE_END_UNKNOWN
#define EXIT SETTLE_END_CLEAN
#define CRASH SETTLE_END_ABNORMAL

TEST(single_files)
{
    static const struct row rows[] = {
        {"m.pt! +0.5", LIVE, ""},
        {"m.pt! +1", LIVE, "m.pt"},
        {"m.pt* +600", LIVE, ""},
        {"m.pt~ +600", LIVE, ""},
        {"m.pt! = +60 m.pt. +600", LIVE, ""},
        {".tmpAb12Cd! +600", LIVE, ""},
        {".metadata x.tmp +1", LIVE, ".metadata x.tmp"},
        {"m +1.2 m +0.9 m +0.9 m +0.2", LIVE, ""},
        {"m +1.2 m +0.9 m +0.9 m +0.9 m +0.5", LIVE, "m"},
        {"m.pt!", CRASH, "m.pt"},
        {"m.pt~ +60", CRASH, "m.pt?"},
        {"m +0.5", CRASH, "m?"},
        {"m +1", CRASH, "m"},
        {"m* +60", CRASH, "m?"},
        {"m = +60 m. +9", LIVE, ""},
        {"m = +60 m. +10", LIVE, "m"},
        {"m = +60 m. +9", CRASH, "m?"},
        {"m m.pt~ open*", ONCE, "m m.pt?"},
        {"m.pt~ .tmpAb12Cd", EXIT, ".tmpAb12Cd m.pt"},
    };
    CHECK_ALL(rows)
}

TEST(sets_of_files)
{
    static const struct row rows[] = {
        {"a.pt! +0.9 b.pt! +0.9", LIVE, ""},
        {"a.pt! b.pt* +9", LIVE, ""},
        {"a.pt! lock* +10", LIVE, "a.pt"},
        {"a.pt! +0.5 b.pt+ +9 b.pt+ +9 b.pt+ +9", LIVE, ""},
        {"a.pt! b.pt! = +60 a.pt! +9", LIVE, ""},
        {"a.pt! b.pt! = +60 a.pt! +9 b.pt! +1", LIVE, "a.pt b.pt"},
        {"a.pt! b.pt! = +60 a.pt! +11", LIVE, "a.pt"},
        {"a.pt! b.pt! = +60 a.pt! b.pt* +600", LIVE, ""},
        {"a.pt! b.pt! = +60 a.pt! b.pt! +0.5 a.pt! +2", LIVE, ""},
        {"a.pt! b.pt! = +60 a.pt! b.pt~", CRASH, "a.pt? b.pt?"},
        {"a.pt! b.pt! = +60 a.pt!", CRASH, "a.pt?"},
        {"a.pt! b.pt! = +60 a.pt!", ONCE, "a.pt"},
        {"last.pt! best.pt! = +60 last.pt! +1", LIVE, "last.pt"},
        {"a.pt! db = +60 db* +20 db* +20 db* a.pt! +11 db* +1", LIVE, "a.pt"},
        {"m-1.pt! o-1.pt! +1 m-2.pt! o-2.pt+ +1", LIVE, "m-1.pt o-1.pt"},
        {"m-1.pt! o-1.pt! m-2.pt! o-2.pt~", CRASH, "m-1.pt m-2.pt? o-1.pt o-2.pt?"},
        {"m-1.pt! o-1.pt! = +60 m-2.pt! +9", LIVE, ""},
        {"m-1.pt! o-1.pt! = +60 m-2.pt! +9 o-2.pt! +1", LIVE, "m-2.pt o-2.pt"},
        {"m-1.pt! o-1.pt! = +60 m-2.pt! +11", LIVE, "m-2.pt"},
        {"m-1.pt! o-1.pt! = +60 -m-1.pt -o-1.pt m-2.pt!", CRASH, "m-2.pt?"},
        {"m-1.pt! best-1.pt! = +60 m-2.pt! +1", LIVE, "m-2.pt"},
        {"a.pt! b.pt! = +60 a.pt! X +9000", CRASH, "a.pt?"},
        {"a.pt! b.pt! = X +60 a.pt!", CRASH, "a.pt"},
        {"a-rank1.pt! b-rank1.pt! @0/0 +60 a-rank1.pt!", CRASH, "a-rank1.pt?"},
        {"a-rank1.pt! a-rank2.pt! @0/0 +60 a-rank1.pt!", CRASH, "a-rank1.pt"},
        {"rank1/m-1.pt! rank1/o-1.pt! @0/0 +60 rank1/m-2.pt!", CRASH, "rank1/m-2.pt?"},
        {"m.pt! train.log* +1", LIVE, "m.pt"},
        {"m.pt* events.out.tfevents.1* +3", LIVE, "events.out.tfevents.1"},
    };
    CHECK_ALL(rows)
}

TEST(numbered_folders)
{
    static const struct row rows[] = {
        {"s1/a s1/b = s2/ +60", LIVE, ""},
        {"s1/a s1/b = s2/a +60", LIVE, ""},
        {"s1/a s1/b = s2/a +60 s2/b +1", LIVE, "s2/a s2/b"},
        {"s1/a s1/b = s2/a +301", LIVE, "s2/a"},
        {"s1/a s1/b = s2/a s2/b* +60", LIVE, ""},
        {"s9/m-9 s9/o-9 = s10/m-10 +60", LIVE, ""},
        {"s1/rank0 s1/rank1 = s2/rank0 +60", LIVE, ""},
        {"s1/a s1/b = s2/c +1", LIVE, "s2/c"},
        {"s1/a s1/b = s2/a s2/b +1 s3/a*", LIVE, "s2/a s2/b"},
        {"s1/a s1/b = -s1 s2/a +60", LIVE, ""},
        {"s1/a! s1/b! = s2/a!", CRASH, "s2/a?"},
        {"s1/a! s1/b! = s2/a! X +9000", CRASH, "s2/a?"},
        {"s1/a! s1/b! = s2/ X +9000", CRASH, ""},
        {"s1/a! s1/b! = s2/a!", ONCE, "s2/a?"},
        {"s1/a! s1/b! = s2/a! s2/b!", CRASH, "s2/a s2/b"},
        {"d1/a d1/b d2/a", ONCE, "d1/a d1/b d2/a"},
        {"run1/s1/a! run1/s2/a~", CRASH, "run1/s1/a run1/s2/a?"},
        /* Of a save by another number of hosts, ours are the files of the ranks that we write. */
        {"rank1/s1/a! rank1/s1/b! @0/0 rank1/s2/a!", CRASH, "rank1/s2/a?"},
        {"s1/a-rank1! s1/b-rank1! @3/4 s2/a-rank1!", CRASH, "s2/a-rank1?"},
        {"s1/a-rank0! s1/a-rank1! s1/meta! @0/0 s2/a-rank1!", CRASH, "s2/a-rank1"},
        {"rank8/s1/a! rank8/s1/b! @0/2 rank8/s2/a!", CRASH, "rank8/s2/a"},
    };
    CHECK_ALL(rows)
}

TEST(framework_layouts)
{
    static const struct row rows[] = {
        /* Hugging Face Trainer, and a script that only borrows its names */
        {"checkpoint-5/model.safetensors! +60", LIVE, ""},
        {"checkpoint-5/training_args.bin! +9000", LIVE, ""},
        {"checkpoint-5/training_args.bin! checkpoint-5/trainer_state.json~ +60", LIVE, ""},
        {"checkpoint-5/training_args.bin checkpoint-5/trainer_state.json!", CRASH,
         "checkpoint-5/trainer_state.json checkpoint-5/training_args.bin"},
        {"checkpoint-5/model.safetensors! = checkpoint-9/model.safetensors! +1", LIVE,
         "checkpoint-9/model.safetensors"},
        {"tmp-checkpoint-5/trainer_state.json! +60", LIVE, ""},
        /* torch.distributed.checkpoint */
        {"d/__0_0.distcp! +9000", LIVE, ""},
        {"d/__0_0.distcp d/.metadata! +1", LIVE, "d/.metadata d/__0_0.distcp"},
        {"d/__0_0.distcp d/.metadata! = d/__0_0.distcp +9000", LIVE, ""},
        {"__0_0.distcp .metadata! = __0_0.distcp! +9000", CRASH, "__0_0.distcp?"},
        {"d/.metadata! d/__0_0.distcp +301", LIVE, "d/.metadata d/__0_0.distcp"},
        /* TensorFlow */
        {"c-1.data-00000-of-00001 +60", LIVE, ""},
        {"c-1.data-00000-of-00001 c-1.index checkpoint>c-1.index +1", LIVE,
         "c-1.data-00000-of-00001 c-1.index checkpoint"},
        /* Keras */
        {"backup/latest.weights.h5! backup/training_metadata.json! = backup/latest.weights.h5! +60",
         LIVE, ""},
        /* DeepSpeed */
        {"g5/mp_rank_00_model_states.pt! +60", LIVE, ""},
        {"g5/mp_rank_00_model_states.pt! g5/o.pt* latest>g5 +60", LIVE, ""},
        {"g5/mp_rank_00_model_states.pt! latest>g5 +1", LIVE,
         "g5/mp_rank_00_model_states.pt latest"},
        {"g5/mp_rank_00_model_states.pt! g5/rank1.pt! latest>g5 = "
         "g9/mp_rank_00_model_states.pt! latest>g9 +60",
         LIVE, ""},
        /* Orbax */
        {"5.orbax-checkpoint-tmp-0/d/x +60", LIVE, ""},
        /* Lightning's link */
        {"e=0.ckpt! last.ckpt>e=0.ckpt = +60 e=1.ckpt! -e=0.ckpt +5", LIVE, "e=1.ckpt"},
        {"e=0.ckpt! last.ckpt>e=0.ckpt = +60 e=1.ckpt! -e=0.ckpt -last.ckpt", CRASH, "e=1.ckpt"},
        {"e=0.ckpt! last.ckpt>e=0.ckpt = +60 e=1.ckpt! -e=0.ckpt last.ckpt>e=1.ckpt +1", LIVE,
         "-e=0.ckpt e=1.ckpt last.ckpt"},
    };
    CHECK_ALL(rows)
}

TEST(deletes)
{
    static const struct row rows[] = {
        {"m-1 = +60 m-2 -m-1 +1", LIVE, "-m-1 m-2"},
        {"m-1 +60 m-2 = -m-2 +1", LIVE, "-m-2"},
        {"m-1 config. = -m-1 +60", LIVE, ""},
        {"m-1 config. = -m-1 m-2* +60", LIVE, ""},
        {"m-1 config. = -m-1 m-2~", CRASH, "m-2?"},
        {"m-1 config. = -m-1", EXIT, "-m-1"},
        {"m-1 config. = -m-1 +601", LIVE, "-m-1"},
        {"m-1 config. = -m-1 m-2* +9000", LIVE, ""},
        {"m-1 config. = lock* +60 -m-1 +601", LIVE, "-m-1"},
        {"m-1 train.log = -m-1 +9000", LIVE, ""},
        {"m-1 = -m-1", EXIT, ""},
        {"s1/a s1/b = -s1/a +5", LIVE, ""},
        {"s1/a s1/b s2/a s2/b = -s1/a", CRASH, ""},
        {"s1/a s1/b s2/a s2/b = -s1", CRASH, "-s1/a -s1/b"},
        /* An older save that is kept does not make up for the last, while the next is not ready. */
        {"s1/a +60 s2/a = +60 s3/a -s2", CRASH, "s3/a?"},
        {"s1/a +60 s2/a = +60 -s2 s3/a* +9", LIVE, ""},
        {"s1/a +60 s2/a = +60 s3/a -s2 +1", LIVE, "-s2/a s3/a"},
        {"s1/a +60 s2/a = +60 -s1 s3/a* +9", LIVE, "-s1/a"},
        /* Nor does our copy of another host's file, unless it is of a later save. */
        {"rank0/s1/a @0/2 rank1/s2/a = -rank1/s2 +9", LIVE, ""},
        {"rank1/s1/a @1/2 rank0/s1/a @0/2 rank1/s2/a -rank1/s1", CRASH, "rank1/s2/a?"},
        {"rank1/s1/a @1/2 rank0/s2/a @0/2 -rank1/s1 +9", LIVE, "-rank1/s1/a"},
    };
    CHECK_ALL(rows)
}

TEST(names)
{
    assert_owned_equal(frameworks_shape("run/step-0120/rank7.pt"), "run/step-#/rank#.pt");
    assert_owned_equal(frameworks_pointer_target("latest", "global_step5\n"), "global_step5");
    assert_owned_equal(
        frameworks_pointer_target("checkpoint", "model_checkpoint_path: \"/opt/c-3\"\n"),
        "c-3.index");
    assert_int_equal(frameworks_serial("model-12.pt"), frameworks_serial("model.ckpt-12"));
    assert_int_not_equal(frameworks_serial("model-12.pt"), frameworks_serial("model-13.pt"));
    assert_int_equal(frameworks_serial("model.h5"), 0);
    assert_int_equal(frameworks_serial("model-00001-of-00002.safetensors"), 0);
    assert_true(frameworks_is_ignored("d/m.pt.sagemaker-uploaded"));
    assert_true(frameworks_is_ignored(".spotter/x"));
    assert_true(frameworks_is_ignored("lost+found"));
    assert_false(frameworks_is_ignored(".spotters"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(single_files),     cmocka_unit_test(sets_of_files),
        cmocka_unit_test(numbered_folders), cmocka_unit_test(framework_layouts),
        cmocka_unit_test(deletes),          cmocka_unit_test(names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
