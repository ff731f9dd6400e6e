#include "unit.h"

#include "base/buf.h"
#include "spec/parameters.h"
#include "spec/request.h"

TEST(the_scripts_own_arguments_are_read)
{
    static const char *const cases[][2] = {
        {"python t.py --lr 0.1 --b=2 -e 3", "lr=0.1 b=2 e=3 "},
        {"python t.py a=1 +b.c=2 ++d/e@f=[1,2] ~g x/y.csv", "a=1 b.c=2 d/e@f=[1,2] "},
        {"python t.py --amp --shift -1e-3 -v --last", "amp=true shift=-1e-3 last=true "},
        {"python t.py --betas 0.9 0.99 data --in a b", "betas=0.9 0.99 in=a "},
        {"python t.py --multirun lr=1,2 --lr 3", "multirun=true lr=3 "},
        {"python t.py --url http://h/?a=1 ./day=1 =x -- -", "url=http://h/?a=1 "},
        {"accelerate launch --num_processes 2 t.py --lr 1", "lr=1 "},
        {"torchrun --standalone t.py --lr 1", "lr=1 "},
        {"python -m torch.distributed.run --nnodes 2 t.py --lr 1", "lr=1 "},
        {"uv run --with x python -m lab --lr 1 --config c.py", "lr=1 config=c.py "},
        {"uv run --with six --no-sync -p 3.12 lab-train --lr 1", "lr=1 "},
        {"conda run -n lab --live-stream yolo train epochs=3", "epochs=3 "},
        {"uv run --with", ""},
        {"env A=1 Rscript t.R --n=5", "n=5 "},
        {"bash -c A=1", ""},
        {"yolo train epochs=3", "epochs=3 "},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv words = {0};
        strv_split(&words, cases[i][0], " ");
        SCOPED_JSON json_t *request = json_pack("{s{ss}}", "HyperParameters", "sagemaker_x", "1");
        SCOPED_JSON json_t *settings =
            json_pack("{so}", SETTING_COMMAND, json_from_strings(words.items));
        SCOPED(spec_freep) struct spec *spec = spec_load(request, settings);
        SCOPED_JSON json_t *parameters = spec_parameters(spec);
        struct buf text = {0};
        const char *name;
        const json_t *value;
        json_object_foreach(parameters, name, value) {
            buf_printf(&text, "%s=%s ", name, json_string_value(value));
        }
        assert_owned_equal(buf_take(&text), cases[i][1]);
    }
}

TEST(only_dots_and_underscores_are_mended_in_a_name)
{
    static const char *const cases[][2] = {
        {"lr_0.1", "lr-0-1"}, {"_a__b.", "a--b"}, {"a-b", "a-b"}, {"..", ".."}, {"../a", "../a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_owned_equal(request_name_mend(cases[i][0]), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scripts_own_arguments_are_read),
        cmocka_unit_test(only_dots_and_underscores_are_mended_in_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
