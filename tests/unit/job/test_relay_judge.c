/* What the relay makes of things that the test's cluster cannot produce. The objects are written
 * after Kubernetes' API reference, with single quotes for double ones. */
#include "backend/kubernetes/kube_status.h"
#include "base/str.h"
#include "job/abroad/relay_judge.h"
#include "unit.h"

#define JOB "{'kind': 'Job', 'metadata': {'name': 'j'}}"
#define POD(name, status)                                                                          \
    "{'metadata': {'name': '" name "', 'annotations': "                                            \
    "{'batch.kubernetes.io/job-completion-index': '0'}}, 'status': {" status "}}"
#define CONTAINER(states) "'containerStatuses': [{'name': 'job', 'image': 'i', " states "}]"
#define RUNNING POD("p", CONTAINER("'state': {'running': {}}"))
#define STATE(name, fields) POD("p", CONTAINER("'state': {'" name "': {" fields "}}"))
#define WAITING(reason, message)                                                                   \
    STATE("waiting", "'reason': '" reason "', 'message': '" message "'")
#define VERDICT(stored)                                                                            \
    POD("p", CONTAINER("'state': {'terminated': {'message': '{\\'Status\\': \\'Completed\\', "     \
                       "\\'Message\\': \\'done\\', \\'Stored\\': " stored "}'}}"))

static const struct example {
    const char *items;
    struct relay_facts facts;
    const char *failure; /* with which the stream's state has ended, or NULL */
    enum job_status status;
    const char *words;
} examples[] = {
    {JOB "," RUNNING, {.started = 1}, NULL, JOB_IN_PROGRESS, "as the keeper said"},
    {JOB "," RUNNING, {.started = 1, .silent_ms = MINUTE_MS}, NULL, JOB_IN_PROGRESS, "Frozen"},
    {"{'kind': 'Job', 'spec': {'suspend': true}}",
     {0},
     NULL,
     JOB_IN_PROGRESS,
     "until a queue admits"},
    {JOB "," WAITING("ErrImagePull", "i/o timeout"),
     {0},
     NULL,
     JOB_IN_PROGRESS,
     "cannot be pulled"},
    {JOB "," WAITING("ErrImagePull", "i/o timeout"),
     {.doubtful_ms = MINUTE_MS},
     NULL,
     JOB_FAILED,
     "timeout"},
    {JOB "," WAITING("ErrImagePull", "401 Unauthorized"), {0}, NULL, JOB_FAILED, "pull-secret"},
    {JOB "," WAITING("ErrImagePull", "not found"), {.started = 1}, NULL, JOB_IN_PROGRESS, "pulled"},
    {JOB
     "," POD("p",
             CONTAINER(
                 "'state': {'running': {}}, 'lastState': {'terminated': {'reason': 'OOMKilled'}}")),
     {.started = 1},
     "the container in pod p was killed",
     JOB_FAILED,
     "confirms: OOMKilled"},
    {JOB "," POD("p-1", "'phase': 'Failed', 'message': 'low on resource: ephemeral-storage'"),
     {.started = 1},
     "the pod p-1 of algo-1 was lost",
     JOB_FAILED,
     "ephemeral-storage"},
    {"", {.started = 1}, NULL, JOB_FAILED, "has stored no verdict"},
    {"", {.started = 1, .store_trouble = "offline"}, NULL, JOB_IN_PROGRESS, "may be old"},
    {JOB "," VERDICT("false"), {.store_trouble = "down"}, NULL, JOB_COMPLETED, "done"},
    {JOB "," VERDICT("true"), {.store_trouble = "down"}, NULL, JOB_IN_PROGRESS, "may be old"},
    {JOB "," VERDICT("true"),
     {.store_trouble = "down", .store_trouble_ms = HOUR_MS},
     NULL,
     JOB_COMPLETED,
     "done"},
    {JOB "," RUNNING, {.is_stopping = true}, NULL, JOB_STOPPING, "Stopping"},
    {JOB "," RUNNING,
     {.is_stopping = true, .store_trouble = "down", .stop_trouble = "forbidden"},
     NULL,
     JOB_STOPPING,
     "takes the stop: forbidden"},
    {JOB, {.is_stopping = true, .keeperless_ms = 1}, NULL, JOB_STOPPING, "Stopping"},
    {JOB,
     {.is_stopping = true, .store_trouble = "down", .keeperless_ms = MINUTE_MS},
     NULL,
     JOB_STOPPED,
     "was stopped"},
    {"{'kind': 'Job', 'status': {'failed': 3}}",
     {.started = 1},
     NULL,
     JOB_IN_PROGRESS,
     "it pauses"},
};

static json_t *parse(const char *items)
{
    SCOPED(freep) char *text = xasprintf("[%s]", items);
    for (char *quote = text; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    return json_loads(text, 0, NULL);
}

TEST(the_state_says_what_is_known_and_ends_only_on_evidence)
{
    SCOPED_JSON json_t *request = json_pack("{ss}", "TrainingJobName", "j");
    SCOPED(spec_freep) struct spec *spec = spec_load(request, NULL);
    for (const struct example *example = examples; example < examples + ARRAY_LEN(examples);
         example++) {
        SCOPED_JSON json_t *items = parse(example->items);
        assert_non_null(items);
        SCOPED(cluster_view_done) struct cluster_view view = {0};
        kube_status_read(spec, items, &view);
        SCOPED(state_done) struct state job;
        state_init(&job, "Training", "as the keeper said", 1);
        if (example->failure) {
            state_end(&job, JOB_FAILED, "Failed", example->failure, 2);
        }
        struct relay_facts facts = example->facts;
        facts.spec = spec;
        facts.view = &view;
        facts.keeperless_ms = facts.keeperless_ms ?: view.keeper_node ? 0 : MINUTE_MS;
        facts.is_submitted = facts.view_is_new = true;
        free(relay_judge(&facts, &job));
        assert_contains(state_current(&job)->message, example->words);
        assert_int_equal(job.status, example->status);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_state_says_what_is_known_and_ends_only_on_evidence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
