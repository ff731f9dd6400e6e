#include "host/runner/script_signs.h"
#include "unit.h"

enum {
    PROGRESS = 1 << SCRIPT_SIGN_PROGRESS,
    TROUBLE = 1 << SCRIPT_SIGN_TROUBLE,
    FINITE_LOSS = 1 << SCRIPT_SIGN_FINITE_LOSS,
    NAN_LOSS = 1 << SCRIPT_SIGN_NAN_LOSS,
    START_MS = 100000,
};

static unsigned add(struct script_signs *signs, const char *text, int64_t at_ms)
{
    return script_signs_add(signs, 1, text, strlen(text), START_MS + at_ms);
}

TEST(each_output_has_its_signs)
{
    static const struct {
        const char *text;
        unsigned signs; /* other than progress */
    } cases[] = {
        {"step 5\n", 0},
        {"loss: 0.25\n", FINITE_LOSS},
        {"train_loss=-1.5\n", FINITE_LOSS},
        {"loss: nan\n", NAN_LOSS},
        {"Loss = NaN", NAN_LOSS},
        {"loss -nan\n", NAN_LOSS},
        {"{'loss': nan, 'grad_norm': 1.0}\n", NAN_LOSS},
        {"{\"loss\": \"nan\"}\n", NAN_LOSS},
        {"loss tensor(nan, grad_fn=<MeanBackward0>)\n", NAN_LOSS},
        /* The last training loss counts. */
        {"loss: 0.5\nloss: nan\n", NAN_LOSS},
        {"loss: nan\nloss: 0.5\n", FINITE_LOSS},
        {"loss: 0.5 - val_loss: nan\n", FINITE_LOSS},
        {"loss: nan - val_loss: 0.5\n", NAN_LOSS},
        {"{'eval_loss': nan}\n", 0},
        {"best loss: nan\n", 0},
        /* These have no value of a loss. */
        {"loss: nanoseconds\n", 0},
        {"loss function is mse\n", 0},
        {"accuracy: nan\n", 0},
        {"loss", 0},
        {"Traceback (most recent call last):\n", TROUBLE},
        {"loss: nan\n[rank0]: Traceback (most recent call last):\n", NAN_LOSS | TROUBLE},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct script_signs signs = {0};
        unsigned found = add(&signs, cases[i].text, 0) & ~(unsigned)PROGRESS;
        if (found != cases[i].signs) {
            fail_msg("%s: the signs are %#x, not %#x", cases[i].text, found, cases[i].signs);
        }
    }
}

TEST(only_new_output_is_progress_and_none_is_missed)
{
    struct script_signs signs = {0};
    assert_int_equal(add(&signs, "step 1\n", 0), PROGRESS);
    assert_int_equal(add(&signs, "step 1\n", 1000), 0);
    assert_int_equal(add(&signs, "step 2\n", 1001), 0);
    assert_int_equal(add(&signs, "step 2\n", 2000), PROGRESS);
    /* The wall clock may be set back. */
    assert_int_equal(add(&signs, "step 3\n", 1000), PROGRESS);
}

TEST(the_end_of_a_flood_is_read)
{
    struct script_signs signs = {0};
    SCOPED(freep)
    char *flood = xasprintf("%100000s\nTraceback (most recent call last):\nloss: nan\n", "");
    assert_int_equal(add(&signs, flood, 0) & ~(unsigned)PROGRESS, NAN_LOSS | TROUBLE);
}

TEST(only_a_death_while_reading_a_save_is_a_failure_to_load)
{
    static const struct {
        const char *kind;
        const char *cause;
        const char *traceback;
        bool has_failed_to_load;
    } cases[] = {
        {"exception", "EOFError: Ran out of input", "    state = torch.load(path)\n", true},
        {"exception", "RuntimeError: size mismatch", "    model.load_state_dict(state)\n", true},
        {"exception", "KeyError: 'step'", "    manager.restore(step)\n", true},
        {"exception", "ValueError: Can't find a valid checkpoint", "    trainer.train()\n", true},
        {"exception", "EOFError", "  File \"/opt/ml/input/data/code/train.py\", line 9, in load\n",
         true},
        {"exception", "ZeroDivisionError", "    mean = total / count\n", false},
        {"exception", "OSError", "    download(url)\n", false},
        {"exception", "CheckpointError: recomputed values differ", "    loss.backward()\n", false},
        {"exception", "OSError", "    rows = load_dataset(name)\n", false},
        {"exception", "OSError", "    rows = np.load('/opt/ml/input/data/train/x.npy')\n", false},
        {"exception", "OSError", "    model = Model.from_pretrained(name)\n    torch.load(f)\n",
         false},
        {"exception", "OutOfMemoryError", "    torch.load(path)\ntorch.OutOfMemoryError\n", false},
        {"exception", "ModuleNotFoundError", "    pickle.load(file)\nModuleNotFoundError: x\n",
         false},
        {"signal", "Segmentation fault", "    torch.load(path)\n", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED_JSON json_t *diagnosis = json_pack("{ss ss ss}", "Kind", cases[i].kind, "Cause",
                                                  cases[i].cause, "Traceback", cases[i].traceback);
        if (script_signs_failed_to_load(diagnosis) != cases[i].has_failed_to_load) {
            fail_msg("%s is misjudged after %s", cases[i].cause, cases[i].traceback);
        }
    }
    assert_false(script_signs_failed_to_load(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_output_has_its_signs),
        cmocka_unit_test(only_new_output_is_progress_and_none_is_missed),
        cmocka_unit_test(the_end_of_a_flood_is_read),
        cmocka_unit_test(only_a_death_while_reading_a_save_is_a_failure_to_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
