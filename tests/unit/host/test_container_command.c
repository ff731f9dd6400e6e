#include "unit.h"

#include "base/str.h"
#include "host/sandbox/container_command.h"

static char *command_line(struct container_settings settings, const struct namespace_view *view)
{
    settings.name = "job";
    settings.image = "sha256:1";
    settings.view = view;
    settings.command = (char *[]){"/kit/ld.so", "/kit/spotter", "_init", NULL};
    SCOPED(strv_done) struct strv argv = {0};
    container_command_add(&argv, &settings);
    return strv_join(&argv, " ");
}

TEST(infiniband_comes_with_locked_memory)
{
    const struct namespace_view view = {0};
    struct container_settings settings = {.infiniband = true, .locked_bytes = -1};
    SCOPED(freep) char *with = command_line(settings, &view);
    assert_contains(with, " --device=/dev/infiniband --ulimit=memlock=-1:-1 ");
    SCOPED(freep) char *without = command_line((struct container_settings){0}, &view);
    assert_null(strstr(without, "memlock"));
}

TEST(each_engine_is_given_gpus_in_its_own_way)
{
    const struct namespace_view view = {0};
    char *const gpus[] = {"2", "GPU-ab", NULL};
    SCOPED(freep) char *docker = command_line((struct container_settings){.gpus = gpus}, &view);
    assert_contains(docker, " --gpus=\"device=2,GPU-ab\" ");
    SCOPED(freep)
    char *podman = command_line((struct container_settings){.podman = true, .gpus = gpus}, &view);
    assert_contains(podman, " --device=nvidia.com/gpu=2 --device=nvidia.com/gpu=GPU-ab ");
    SCOPED(freep) char *none = command_line((struct container_settings){0}, &view);
    assert_null(strstr(none, "gpu"));
    assert_true(str_ends(none, " --entrypoint=/kit/ld.so sha256:1 /kit/spotter _init"));
}

TEST(a_path_cannot_add_to_its_mount)
{
    SCOPED(namespace_view_done) struct namespace_view view = {0};
    namespace_view_bind(&view, "/a\",target=/etc", "/b", true);
    SCOPED(freep) char *line = command_line((struct container_settings){0}, &view);
    assert_contains(line,
                    " --mount=type=bind,\"source=/a\"\",target=/etc\",\"target=/b\",readonly ");
}

TEST(the_command_inside_follows_sagemaker)
{
    static const char overrides[] = "{\"AlgorithmSpecification\":{\"ContainerArguments\":[\"x\"]}}";
    static const struct {
        const char *image;
        const char *request;
        char *program;
        const char *command;
        const char *arguments;
        const char *expected;
        enum container_serves serves;
    } cases[] = {
        {"{}", "{}", NULL, "", "", "train", CONTAINER_SERVES_NEVER},
        {"{\"Entrypoint\":null}", "{}", "a.py", "", "", "train", CONTAINER_SERVES_IF_NEEDED},
        {"{\"Env\":[\"SAGEMAKER_PROGRAM=a.py\"]}", "{}", NULL, "", "", "train",
         CONTAINER_SERVES_IF_NEEDED},
        {"{\"Env\":[\"SAGEMAKER_PROGRAMS=a\"]}", "{}", NULL, "", "", "train",
         CONTAINER_SERVES_NEVER},
        {"{\"Entrypoint\":[\"bash\",\"go\"]}", "{}", "a.py", "", "", "bash go train",
         CONTAINER_SERVES_IF_NEEDED},
        {"{\"Entrypoint\":[\"/app/train\"]}", "{}", "a.py", "", "", "/app/train train",
         CONTAINER_SERVES_NEVER},
        {"{\"Entrypoint\":[\"go\"]}", overrides, "a.py", "", "x", "go x", CONTAINER_SERVES_NEVER},
        {"{}", "{}", "a.py", "", "x", "x", CONTAINER_SERVES_ALWAYS},
        {"{}", "{}", NULL, "python", "", "train", CONTAINER_SERVES_ALWAYS},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED_JSON json_t *image = json_loads(cases[i].image, 0, NULL);
        SCOPED_JSON json_t *request = json_loads(cases[i].request, 0, NULL);
        struct spec spec = {.request = request,
                            .kind = &job_kind_training,
                            .has_image_arguments = cases[i].request == overrides,
                            .program = cases[i].program};
        strv_split(&spec.command, cases[i].command, " ");
        strv_split(&spec.arguments, cases[i].arguments, " ");
        SCOPED(strv_done) struct strv command = {0};
        assert_int_equal(container_command_inside(&spec, image, &command), cases[i].serves);
        assert_owned_equal(strv_join(&command, " "), cases[i].expected);
        strv_done(&spec.command);
        strv_done(&spec.arguments);
    }
}

TEST(root_is_known_by_any_name)
{
    static const char *const users[] = {"", "0", "root", "0:5", "1000", "1000:0", "rooted"};
    for (size_t i = 0; i < ARRAY_LEN(users); i++) {
        SCOPED_JSON json_t *image = json_pack("{ss}", "User", users[i]);
        assert_int_equal(container_image_runs_as_root(image), i < 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(infiniband_comes_with_locked_memory),
        cmocka_unit_test(each_engine_is_given_gpus_in_its_own_way),
        cmocka_unit_test(a_path_cannot_add_to_its_mount),
        cmocka_unit_test(the_command_inside_follows_sagemaker),
        cmocka_unit_test(root_is_known_by_any_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
