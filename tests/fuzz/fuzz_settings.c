/* What people and other programs write. The input's first byte says what the rest is. */
#include "aws/source.h"
#include "backend/slurm/slurm_plan.h"
#include "base/path.h"
#include "base/units.h"
#include "base/uri.h"
#include "contract/arguments.h"
#include "contract/pip.h"
#include "contract/pyproject.h"
#include "contract/requirement.h"
#include "contract/variables.h"
#include "formats/dotenv.h"
#include "fuzz.h"
#include "host/attempt/gpu_names.h"
#include "job/manage/source_version.h"
#include "launch/mpirun.h"
#include "observe/failure/missing_file.h"
#include "observe/failure/uv_error.h"
#include "observe/rules/rule_config.h"
#include "observe/stack/stack_service.h"
#include "observe/stall/stall_report.h"
#include "spec/parameters.h"
#include "spec/request.h"

static void check_units(const char *text)
{
    struct error err;
    int64_t value;
    int64_t shown;
    if (units_parse_time(text, &value, &err)) {
        CHECK_OK(units_parse_time(units_time(value).text, &shown, &err));
        CHECK(value >= 0 && shown <= value && value - shown <= value / 10);
    }
    CHECK(!units_parse_size(text, &value, &err) || value >= 0);
    if (wire_parse_time(text, &value)) {
        CHECK(units_date(value).text[0]);
    }
}

static void check_place(const char *text)
{
    struct error err;
    SCOPED(uri_done) struct uri uri = {0};
    SCOPED(uri_done) struct uri again = {0};
    if (uri_parse(text, &uri, &err)) {
        SCOPED(freep) char *kept = uri_format(&uri);
        CHECK_OK(uri_parse(kept, &again, &err));
        CHECK(again.kind == uri.kind && str_eq(again.bucket, uri.bucket));
        CHECK_SAME(again.path, uri.path);
    }
    if (*text == '/') {
        SCOPED(freep) char *clean = path_clean(text);
        CHECK(str_eq(clean, "/") || path_is_confined(clean + 1));
    }
}

static void check_words(const char *text)
{
    struct error err;
    SCOPED(strv_done) struct strv words = {0};
    SCOPED(buf_done) struct buf quoted = {0};
    str_add_shell_word(&quoted, text);
    CHECK_OK(source_split_command(quoted.data, &words, &err) || !*text);
    CHECK(!*text || (words.len == 1 && str_eq(words.items[0], text)));
    source_split_command(text, &words, &err);
    pip_names_only_packages(text, &words);
    gpu_names_parse(text, &words);
    gpu_names_resolve(text, NULL, &words);
    gpu_names_resolve(text, "0,1", &words);
}

static void check_project(const char *text)
{
    struct error err;
    SCOPED(pyproject_done) struct pyproject project = {0};
    SCOPED(strv_done) struct strv locals = {0};
    CHECK(pyproject_parse(text, &project, &err) == pyproject_lock_locals(text, &locals, &err));
    SCOPED_JSON json_t *installed = json_pack("{ss so}", "a", "1.2", "b", json_text(text));
    VEC_EACH(dependency, &project.dependencies) {
        requirement_is_met(*dependency, installed);
    }
    SCOPED(buf_done) struct buf rest = {0};
    free(pip_take_project(text, &rest, &(bool){false}));
    CHECK(rest.len <= strlen(text));
    SCOPED(freep) char *said = uv_error_find(text);
    CHECK(!said || !strchr(said, '\n'));
}

static void check_schedulers(const char *text)
{
    CHECK(slurm_parse_time(text) >= 0 && slurm_partition_limit(text, NULL) >= 0);
    CHECK(slurm_partition_limit(text, "a,b") <= slurm_partition_limit(text, "a"));
    slurm_find_notice(text);
    SCOPED(freep) char *complaint = mpirun_complaint(text);
    CHECK(!complaint || !strchr(complaint, '\n'));
    free(mpirun_daemon_line(text));
}

static void check_aws_config(const char *text)
{
    SCOPED(buf_done) struct buf windows = {0};
    buf_add_str(&windows, "\xef\xbb\xbf");
    for (const char *c = str_skip_bom(text); *c; c++) {
        buf_add(&windows, *c == '\n' ? "\r\n" : c, *c == '\n' ? 2 : 1);
    }
    struct error err;
    SCOPED(aws_config_done) struct aws_config config = {0};
    CHECK(aws_config_parse(&config.settings, text, &err) ==
          aws_config_parse(&config.credentials, windows.data, &err));
    MAP_EACH(entry, &config.settings) {
        CHECK_SAME(map_get(&config.credentials, entry->key), entry->value);
    }
}

static void check_dotenv(const char *text)
{
    struct error err;
    SCOPED(strv_done) struct strv variables = {0};
    dotenv_parse(text, &(struct strv){0}, &variables, &err);
    missing_file_paths(text, &variables);
    free(source_version_of(text));
    VEC_EACH(variable, &variables) {
        CHECK(fuzz_is_utf8(*variable) && strchr(*variable, '=') > *variable);
    }
}

static void check_job(const char *text, size_t len)
{
    struct error err;
    SCOPED_JSON json_t *json = NULL;
    SCOPED(spec_freep) struct spec *spec = NULL;
    if (!json_parse(text, len, &json, &err) ||
        !spec_new(json_array_get(json, 0), json_array_get(json, 1), &spec, &err)) {
        return;
    }
    CHECK(spec->hosts.len > 0 && spec->hosts.len <= SPEC_MAX_HOSTS);
    json_decref(spec_parameters(spec));
    SCOPED_JSON json_t *stored = spec_to_json(spec);
    SCOPED(spec_freep) struct spec *again = NULL;
    CHECK_OK(spec_from_json(stored, &again, &err));
    VEC_EACH(channel, &spec->channels) {
        struct spec_share share = spec_channel_share(spec, channel, spec->hosts.len - 1);
        CHECK(share.count == 0 || share.index < share.count);
    }
    const json_t *rules = json_object_get(spec->request, RULE_CONFIG_CONFIGURATIONS);
    for (size_t i = 0; i < json_array_size(rules); i++) {
        SCOPED(rule_config_done) struct rule_config rule = {0};
        rule_config_parse(&rule, json_array_get(rules, i), spec, &err);
    }
}

static void check_rule_flag(const char *text)
{
    struct error err;
    SCOPED_JSON json_t *request = json_object();
    rule_config_add_from_flag(request, text, &err);
}

/* Three sections: the hyperparameters, the channels and the resources. */
static void check_contract(char *text, size_t len)
{
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(strv_done) struct strv arguments = {0};
    SCOPED(config_done) struct config config = {0};
    struct config_source source = {SPEC_BASE_DIR, .env = &env};
    size_t ignored;
    source.hyperparameters = fuzz_take_section(&text, &len, &ignored);
    source.channels = fuzz_take_section(&text, &len, &ignored);
    source.resources = text;
    struct error err;
    if (config_parse(&source, &config, &err) &&
        arguments_add(&arguments, config.hyperparameters, &err) &&
        variables_export(&env, &config, &arguments,
                         &(struct variables_machine){.master_address = "algo-1"}, &err)) {
        SCOPED(freep) char *hyperparameters = pyvalue_to_json(config.hyperparameters);
        CHECK_SAME(strv_getenv(&env, "SM_HPS"), hyperparameters);
    }
}

/* A list of what a container's first process answers about each process. */
static void check_stacks(const char *text)
{
    SCOPED_JSON json_t *dumps = json_loads(text, 0, NULL);
    SCOPED_JSON json_t *processes = json_array();
    for (size_t i = 0; i < json_array_size(dumps); i++) {
        json_t *process = json_pack("{sI ss ss}", "Pid", (json_int_t)i + 1, "Name", "python",
                                    "Kernel", "running");
        stack_service_adopt(json_array_get(dumps, i), process);
        json_array_append_new(processes, process);
    }
    SCOPED_JSON json_t *report = stall_report_new(processes, (char *[]){"/code", NULL}, 0);
    SCOPED(strv_done) struct strv lines = {0};
    stall_report_declare(report, &(struct stall_facts){.limit_ms = MINUTE_MS});
    stall_report_lines(report, &lines);
    VEC_EACH(line, &lines) {
        CHECK(fuzz_is_utf8(*line) && !strpbrk(*line, "\n\r\033"));
    }
}

void fuzz_one(char *data, size_t len)
{
    if (len == 0) {
        return;
    }
    char *text = data + 1;
    switch (*data) {
    case 'a':
        check_aws_config(text);
        break;
    case 'c':
        check_contract(text, len - 1);
        break;
    case 'e':
        check_dotenv(text);
        break;
    case 'j':
        check_job(text, len - 1);
        break;
    case 'p':
        check_stacks(text);
        break;
    case 'r':
        check_rule_flag(text);
        break;
    case 's':
        check_schedulers(text);
        break;
    case 't':
        check_project(text);
        break;
    default:
        check_units(text);
        check_place(text);
        check_words(text);
    }
}
