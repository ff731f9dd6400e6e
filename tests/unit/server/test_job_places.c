#include "base/str.h"
#include "server/s3/job_places.h"
#include "unit.h"

#define ROOT "/no-such-store"

static void add_job(struct job_places *places, int64_t id, const char *name,
                    const char *checkpoints)
{
    SCOPED_JSON json_t *request =
        json_pack("{ss s{ss} s{ss} s{ss} s[{ss s{s{ss}}} {ss s{s{ss}}}]}", "TrainingJobName", name,
                  "OutputDataConfig", "S3OutputPath", "s3://b/jobs/", "CheckpointConfig", "S3Uri",
                  checkpoints, "HyperParameters", "sagemaker_submit_directory",
                  "\"s3://b/src.tar.gz\"", "InputDataConfig", "ChannelName", "code", "DataSource",
                  "S3DataSource", "S3Uri", "s3://b/loose", "ChannelName", "train", "DataSource",
                  "S3DataSource", "S3Uri", "s3://b/data");
    SCOPED(spec_freep) struct spec *spec = spec_load(request, NULL);
    job_places_add(places, ROOT, id, spec);
}

static char *obstacle(const struct job_places *places, int64_t writer, const char *key)
{
    SCOPED(freep) char *path = xasprintf(ROOT "/%s", key);
    const struct job_place *place = job_places_obstacle(places, writer, path);
    return place ? xasprintf("%s of %s", place->what, place->job_name) : xstrdup("");
}

TEST(a_job_writes_anywhere_but_in_the_places_of_others)
{
    SCOPED(job_places_done) struct job_places places = {0};
    add_job(&places, 1, "a", "s3://b/ck/a");
    add_job(&places, 2, "resumed", "s3://b/ck/a/");
    add_job(&places, 3, "inner", "s3://b/ck/a/inner");
    add_job(&places, 4, "local", "file://" ROOT "/c/ck");
    static const struct {
        int64_t writer;
        const char *key, *obstacle;
    } table[] = {
        {1, "b/new", ""},
        {1, "b/data/cache", ""},
        {1, "b/jobs/a/output/more", ""},
        {1, "b/jobs/", ""},
        {1, "b/jobs/inner-2/output/model.tar.gz", ""},
        {1, "b/jobs/inner/output/model.tar.gz", "results of inner"},
        {1, "b/jobs/inner", "results of inner"},
        {1, "b/src.tar.gz", "code of resumed"},
        {1, "b/src.tar.gz.bak", ""},
        {1, "b/loose/train.py", "code of resumed"},
        {1, "b/loose-too.py", "code of resumed"},
        {1, "b/ck/a/1.pt", ""},
        {2, "b/ck/a/1.pt", ""},
        {3, "b/ck/a/1.pt", "checkpoints of a"},
        {3, "b/ck/a/inner/1.pt", ""},
        {1, "b/ck/a/inner/1.pt", "checkpoints of inner"},
        {4, "b/ck/ab", ""},
        {1, "c/ck/.spotter/head", "checkpoints of local"},
        {1, "c", "checkpoints of local"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        assert_owned_equal(obstacle(&places, table[i].writer, table[i].key), table[i].obstacle);
    }
    job_places_drop(&places, 4);
    assert_owned_equal(obstacle(&places, 1, "c/ck/1.pt"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_writes_anywhere_but_in_the_places_of_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
