/* What a Python project's files and commands ask for. */
#include "base/str.h"
#include "contract/framework_image.h"
#include "contract/pip.h"
#include "contract/pyproject.h"
#include "contract/requirement.h"
#include "contract/uv_run.h"
#include "formats/toml.h"
#include "job/manage/source_version.h"
#include "observe/failure/missing_file.h"
#include "observe/failure/missing_module.h"
#include "observe/failure/uv_error.h"
#include "unit.h"

TEST(toml_is_read_in_each_of_its_forms)
{
    static const char *const table[][2] = {
        {"\xef\xbb\xbf# c\r\n[a . \"b.c\"] # d\r\nx = 'y\\'",
         "{\"a\":{\"b.c\":{\"x\":\"y\\\\\"}}}"},
        {"a = [ # c\n 1_0, true,\n [\"]#\"],\n]", "{\"a\":[\"1_0\",true,[\"]#\"]]}"},
        {"a.b = { c.d = 1979-05-27 07:32:00 }",
         "{\"a\":{\"b\":{\"c\":{\"d\":\"1979-05-27 07:32:00\"}}}}"},
        {"a = \"\"\"\n[b]\\\n  \\u0041\"\"\"\"", "{\"a\":\"[b]A\\\"\"}"},
        {"[[a]]\n[a.b]\n[[a]]\nc = ''", "{\"a\":[{\"b\":{}},{\"c\":\"\"}]}"},
        {"a = 1\na = 2", "line 2 is not valid TOML"},
        {"\n\na = {{ name }}", "line 3 is not valid TOML"},
        {"a = \"open\nb = 1", "line 1 is not valid TOML"},
        {"a = 1\n[a]", "line 2 is not valid TOML"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED_JSON json_t *root = NULL;
        struct error err;
        bool ok = toml_parse(table[i][0], &root, &err);
        assert_owned_equal(ok ? json_compact(root) : xstrdup(err.text), table[i][1]);
    }
}

TEST(a_requirement_is_met_only_when_that_is_sure)
{
    SCOPED_JSON json_t *installed = json_pack("{ss ss}", "a-b", "2.10.1+cpu", "c", "3.0rc1");
    SCOPED(strv_done) struct strv met = {0};
    SCOPED(strv_done) struct strv others = {0};
    strv_split(&met,
               "A_B|a.b>=2.9,<3|a-b (== 2.10.1)|a-b==2.*|a-b~=2.3|a-b!=2.9.*|c>2|c; os_name=='x'",
               "|");
    strv_split(&others,
               "d|a-b<2.9|a-b>2.10.1|a-b==2.10|a-b~=2.3.0|a-b!=2.*|a-b[x]|a-b @ file:///a|"
               "a-b==2.10.1+cu1|c>=3|c==3.0",
               "|");
    for (size_t i = 0; i < met.len; i++) {
        assert_true(requirement_is_met(met.items[i], installed));
    }
    for (size_t i = 0; i < others.len; i++) {
        assert_false(requirement_is_met(others.items[i], installed));
    }
}

TEST(poetrys_dependencies_become_pips)
{
    static const char text[] = "[tool.poetry.dependencies]\npython = '^3.9'\n"
                               "a = '^1.2.3'\nb = '^0.2'\nc = '~1.2.3'\nd = '1.*'\ne = '*'\n"
                               "f = { version = '>= 1, <2', extras = ['x'], platform = 'linux' }\n"
                               "g = { version = '1', optional = true }\n";
    SCOPED(pyproject_done) struct pyproject project = {0};
    struct error err;
    assert_true(pyproject_parse(text, &project, &err));
    assert_owned_equal(strv_join(&project.dependencies, "|"),
                       "a>=1.2.3,<2|b>=0.2,<0.3|c>=1.2.3,<1.3|d==1.*|e|"
                       "f[x]>=1,<2; sys_platform == 'linux'");
    assert_false(project.has_other_sources);
}

TEST(the_projects_own_line_is_taken_out_of_requirements)
{
    SCOPED(buf_done) struct buf rest = {0};
    bool editable = false;
    assert_owned_equal(pip_take_project("a\r\n--editable=.[x] # b\n./lib", &rest, &editable),
                       ".[x]");
    assert_true(editable);
    assert_string_equal(rest.data, "a\r\n./lib");
    assert_null(pip_take_project("-e ..\n# -e .\n-f .", &rest, &editable));
}

TEST(uv_run_is_followed_only_with_known_options)
{
    static const struct {
        const char *command;
        enum uv_run_kind kind;
        const char *selection;
    } table[] = {
        {"python uv run", UV_RUN_NONE, ""},
        {"/bin/uv run --extra a --with b --group=c t.py --extra d", UV_RUN_PROJECT,
         "--extra a --group=c"},
        {"uv run --python 3.9 t.py", UV_RUN_OTHER, ""},
        {"uv run --extra", UV_RUN_OTHER, ""},
        {"uv", UV_RUN_OTHER, ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(strv_done) struct strv words = {0};
        SCOPED(uv_run_done) struct uv_run run = {0};
        strv_split(&words, table[i].command, " ");
        uv_run_parse(&words, &run);
        assert_int_equal(run.kind, table[i].kind);
        assert_owned_equal(strv_join(&run.selection, " "), table[i].selection);
    }
}

TEST(an_images_framework_is_compared_as_far_as_its_tag_goes)
{
    SCOPED_JSON json_t *packages = json_pack("{ss ss}", "torch", "2.10.0+cpu", "xgboost", "1.7.4");
    assert_null(framework_image_difference("r/pytorch-training:2.10-cpu-py312", packages));
    assert_null(framework_image_difference("r/sagemaker-xgboost:1.7-1", packages));
    assert_null(framework_image_difference("r/pytorch-training:latest", packages));
    assert_owned_equal(
        framework_image_difference("r/huggingface-pytorch-training:2.1-transformers4.36", packages),
        "the image huggingface-pytorch-training:2.1-transformers4.36 has torch 2.1, but this job "
        "has 2.10.0+cpu, and transformers 4.36, but this job has none");
}

TEST(a_failed_import_is_matched_with_its_file)
{
    static const char *const table[][2] = {
        {"ModuleNotFoundError: No module named 'data.loader'", "data"},
        {"ModuleNotFoundError: No module named 'lab.env'; 'lab' is odd", "src/lab/env"},
        {"ImportError: cannot import name 'local' from 'lab' (/a/__init__.py)", "src/lab/local.py"},
        {"/bin/python: No module named lab.local", "src/lab/local.py"},
        {"ModuleNotFoundError: No module named 'dataset'", NULL},
        {"KeyError: 'data'", NULL},
    };
    SCOPED(strv_done) struct strv paths = {0};
    strv_split(&paths, "data src/lab/env src/lab/local.py", " ");
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        assert_true(str_eq(missing_module_among(table[i][0], &paths), table[i][1]));
    }
}

TEST(a_missing_file_is_read_from_any_message)
{
    static const char *const table[][2] = {
        {"FileNotFoundError: [Errno 2] No such file or directory: 'my data'", "my data"},
        {"cat: conf/a.yaml: No such file or directory", "conf/a.yaml"},
        {"OSError: couldn't find ./base.", "./base"},
        {"KeyError: 'data'", ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(strv_done) struct strv paths = {0};
        missing_file_paths(table[i][0], &paths);
        assert_owned_equal(strv_join(&paths, "|"), table[i][1]);
    }
}

TEST(a_tag_and_its_distance_give_a_version)
{
    static const char *const table[][2] = {
        {"v1.2.3-0-gabc", "1.2.3"},
        {"lab2-v1.9-4-gabc", "1.10.dev4+gabc"},
        {"0.0-7-gabc", "0.1.dev7+gabc"},
        {"2.0rc1-1-gabc", "2.0.dev1+gabc"},
        {"v3-0-gabc", "3"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        assert_owned_equal(source_version_of(table[i][0]), table[i][1]);
    }
}

TEST(uvs_error_is_one_line)
{
    assert_owned_equal(
        uv_error_find("Using Python\nerror: No solution\n  cause: Because a.\n\nhint: b\n"),
        "No solution: Because a");
    assert_owned_equal(
        uv_error_find("  × Failed to build\n  │ `a`\n  ╰─▶ Call failed\n\n      [stderr]\n"
                      "      Traceback\n      OSError: b\n\n      hint: c\n      d\n"),
        "Failed to build `a`: Call failed: OSError: b");
    assert_null(uv_error_find("Resolved 2 packages\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(toml_is_read_in_each_of_its_forms),
        cmocka_unit_test(a_requirement_is_met_only_when_that_is_sure),
        cmocka_unit_test(poetrys_dependencies_become_pips),
        cmocka_unit_test(the_projects_own_line_is_taken_out_of_requirements),
        cmocka_unit_test(uv_run_is_followed_only_with_known_options),
        cmocka_unit_test(an_images_framework_is_compared_as_far_as_its_tag_goes),
        cmocka_unit_test(a_failed_import_is_matched_with_its_file),
        cmocka_unit_test(a_missing_file_is_read_from_any_message),
        cmocka_unit_test(a_tag_and_its_distance_give_a_version),
        cmocka_unit_test(uvs_error_is_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
