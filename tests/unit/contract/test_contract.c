#include "unit.h"

#include "contract/arguments.h"
#include "contract/config.h"
#include "contract/entry.h"
#include "contract/pip.h"

#define TWO_GROUPS(current)                                                                        \
    "{\"current_host\":\"b\",\"hosts\":[\"a\",\"b\"],\"current_group_name\":\"" current "\","      \
    "\"instance_groups\":[{\"instance_group_name\":\"data\",\"hosts\":[\"a\"]},"                   \
    "{\"instance_group_name\":\"gpu\",\"hosts\":[\"b\"]}]}"

static bool parse(const char *hyperparameters, const char *resources, struct config *config,
                  struct error *err)
{
    struct config_source source = {"/opt/ml", hyperparameters,   "{}",
                                   resources, &(struct strv){0}, NULL};
    return config_parse(&source, config, err);
}

TEST(a_launcher_applies_only_when_on_and_only_to_its_groups)
{
    static const char for_gpus[] = "{\"sagemaker_mpi_enabled\":\"true\","
                                   "\"sagemaker_distribution_instance_groups\":[\"gpu\"]}";
    static const struct {
        const char *hyperparameters, *resources, *launcher, *master;
    } table[] = {
        {"{}", TWO_GROUPS("gpu"), "", "a"},
        {"{\"sagemaker_mpi_enabled\":\"False\"}", TWO_GROUPS("gpu"), "", "a"},
        {"{\"sagemaker_mpi_enabled\":\"0\"}", TWO_GROUPS("gpu"), "", "a"},
        {"{\"sagemaker_mpi_enabled\":\"True\"}", TWO_GROUPS("gpu"), "sagemaker_mpi_enabled", "b"},
        {for_gpus, TWO_GROUPS("gpu"), "sagemaker_mpi_enabled", "b"},
        {for_gpus, TWO_GROUPS("data"), "", "b"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        struct error err;
        SCOPED(config_done) struct config config = {0};
        assert_ok(parse(table[i].hyperparameters, table[i].resources, &config, &err));
        assert_string_equal(config.launcher ?: "", table[i].launcher);
        assert_string_equal(config.master, table[i].master);
    }
}

TEST(files_of_the_wrong_shape_are_named)
{
    static const struct {
        const char *hyperparameters, *resources, *error;
    } table[] = {
        {"[]", TWO_GROUPS("gpu"), "hyperparameters.json must hold a JSON object"},
        {"{\"a\":\"\xe9\"}", TWO_GROUPS("gpu"), "hyperparameters.json is not UTF-8"},
        {"\xef\xbb\xbf{}", "{}", "current_host"},
        {"{}", "{\"current_host\":\"a\",\"hosts\":[]}", "a list of names in hosts"},
        {"{}", "{\"current_host\":\"a\",\"hosts\":[1]}", "a list of names in hosts"},
        {"{}", "{\"current_host\":\"a\",\"hosts\":[\"a\"],\"instance_groups\":[{}]}", "groups"},
        {"{}", "{\"current_host\":\"a\",\"hosts\":[\"a\"],\"instance_groups\":1}", "groups"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        struct error err;
        SCOPED(config_done) struct config config = {0};
        assert_false(parse(table[i].hyperparameters, table[i].resources, &config, &err));
        assert_contains(err.text, table[i].error);
    }
}

TEST(secrets_are_told_by_name_or_by_shape)
{
    static const struct {
        char *name, *value;
        bool hidden;
    } table[] = {
        {"--hf_token", "x", true},
        {"--WANDB_API_KEY", "x", true},
        {"--dbPassword2", "1234", true},
        {"--accesstoken", "x", true},
        {"--db", "postgres://me:x@host/db", true},
        {"--data", "https://b/k?X-Amz-Signature=abc", true},
        {"--logger", "api_key=x,project=y", true},
        {"--hub", "hf_abcdefghijklmnopqrstuvwxyz", true},
        {"--max_tokens", "512", false},
        {"--tokenizer", "bert", false},
        {"--author", "me@example.com", false},
        {"--prompt", "the secret garden", false},
        {"--data", "s3://bucket/train", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(strv_done) struct strv pair = {0};
        SCOPED(buf_done) struct buf line = {0};
        strv_extend(&pair, (char *[]){table[i].name, table[i].value, NULL});
        arguments_describe(&line, &pair);
        assert_contains(buf_str(&line), table[i].hidden ? "<hidden>" : table[i].value);
    }
}

TEST(each_kind_of_entry_point_has_its_command)
{
    static const struct {
        const char *name;
        bool has_setup_py;
        const char *head, *command;
    } table[] = {
        {"a/train.py", false, "", "python|a/train.py"},
        {"-c.py", false, "", "python|./-c.py"},
        {"./a/train.py", true, "", "python|-m|a.train"},
        {"train", true, "", "python|-m|train"},
        {"run.sh", true, "echo", "/bin/sh|./run.sh"},
        {"run", false, "#! /usr/bin/env  -S perl -w \nx", "/usr/bin/env|-S perl -w|./run"},
        {"run", false, "#!\n", "/bin/sh|./run"},
        {"/bin/run", false, "\177ELF", "/bin/run"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(strv_done) struct strv argv = {0};
        enum entry_kind kind = entry_kind_of(table[i].name, table[i].has_setup_py);
        if (kind == ENTRY_COMMAND) {
            entry_add_command(&argv, table[i].name, table[i].head);
        } else {
            entry_add_python(&argv, kind, "python", table[i].name);
        }
        assert_owned_equal(strv_join(&argv, "|"), table[i].command);
    }
}

TEST(only_requirements_from_an_index_can_be_cached)
{
    static const char plain[] = "\xef\xbb\xbf# see ./docs\r\n"
                                "numpy>=1.2,<3  # http://why\n"
                                "a[b]==1 ; os_name == 'a/b' \\\n    --hash=sha256:00\n"
                                "--extra-index-url https://example.com/simple\n"
                                "--only-binary :all:\n"
                                "-r base.txt\n--constraint=../pins.txt\n";
    SCOPED(strv_done) struct strv nested = {0};
    assert_true(pip_names_only_packages(plain, &nested));
    assert_owned_equal(strv_join(&nested, "|"), "base.txt|../pins.txt");

    static const char *const others[] = {
        ".",
        "libs/mine",
        "a-1-py3-none-any.whl",
        "a.tar.gz",
        "-e mine",
        "--editable=.",
        "a @ file:///a",
        "git+https://example.com/a",
        "-f wheels",
        "--find-links=wheels",
        "-i file:///index",
        "a==${VERSION}",
        "-r https://example.com/r.txt",
        "--pre -f wheels",
        "a.w\\\nhl",
        "--no-index\n./a\\",
    };
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        if (pip_names_only_packages(others[i], &nested)) {
            fail_msg("'%s' would be cached", others[i]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launcher_applies_only_when_on_and_only_to_its_groups),
        cmocka_unit_test(files_of_the_wrong_shape_are_named),
        cmocka_unit_test(secrets_are_told_by_name_or_by_shape),
        cmocka_unit_test(each_kind_of_entry_point_has_its_command),
        cmocka_unit_test(only_requirements_from_an_index_can_be_cached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
