#include "unit.h"

#include "base/fs.h"
#include "base/path.h"
#include "host/serving/batches.h"
#include "host/serving/shaping.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define RECORDIO(len, data) "\x0a\x23\xd7\xce" len "\0\0\0" data
#define TFRECORD(len, data) len "\0\0\0\0\0\0\0crc." data "crc."

/* The sizes of the batches, or the error. */
static char *cut(const char *data, size_t len, struct batches_options options)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *path = path_join(dir, "f");
    SCOPED(batches_freep) struct batches *batches = NULL;
    SCOPED(batch_done) struct batch batch = {0};
    SCOPED(buf_done) struct buf sizes = {0};
    struct error err;
    assert_ok(fs_write(path, data, len, 0600, &err) && batches_open(dir, &options, &batches, &err));
    do {
        if (!batches_next(batches, &batch, &err)) {
            return xstrdup(err.text);
        }
        buf_printf(&sizes, "%zu/%zu ", batch.records.len, batch.data.len);
    } while (!batch.ends_file);
    return buf_take(&sizes);
}

TEST(records_are_never_cut_apart)
{
    const struct batches_options lines = {SPLIT_LINE, .max_bytes = 8};
    assert_owned_equal(cut(BYTES("abc\nde\n\nfgh\r\ni"), lines), "2/7 2/6 ");
    assert_owned_equal(cut(BYTES("a\n\n123456789"), lines),
                       "f, line 3: it is larger than a request may be, 8 B; raise MaxPayloadInMB, "
                       "or check the SplitType");
    assert_owned_equal(cut(BYTES("a\nb\n"), (struct batches_options){.max_bytes = 8}), "1/4 ");
    const struct batches_options recordio = {SPLIT_RECORDIO, .is_single = true, .max_bytes = 99};
    assert_owned_equal(cut(BYTES(RECORDIO("\5", "hello...") RECORDIO("\0", "")), recordio),
                       "1/16 1/8 ");
    assert_owned_equal(cut(BYTES("plain text"), recordio),
                       "f, record 1: it is not RecordIO; check the SplitType");
    const struct batches_options tfrecord = {SPLIT_TFRECORD, .max_bytes = 99};
    assert_owned_equal(cut(BYTES(TFRECORD("\2", "hi") TFRECORD("\1", "x")), tfrecord), "2/35 ");
    assert_owned_equal(cut(BYTES(TFRECORD("\2", "hi") TFRECORD("\7", "x")), tfrecord),
                       "f, record 2: the file ends inside it; check the SplitType");
}

TEST(json_lines_are_filtered_and_joined)
{
    SCOPED_JSON json_t *request =
        json_pack("{s{ss ss} s{ss ss ss}}", "TransformInput", "ContentType",
                  "application/jsonlines", "SplitType", "Line", "DataProcessing", "InputFilter",
                  "$.x", "JoinSource", "Input", "OutputFilter", "$['id','SageMakerOutput']");
    SCOPED(shaping_done) struct shaping shaping = {0};
    SCOPED(buf_done) struct buf out = {0};
    const struct shaping_text record = {BYTES("{\"id\": 7, \"x\": [0.1, 2]}\n")};
    struct error err;
    assert_ok(shaping_read(&shaping, request, &err));
    assert_ok(shaping_add_input(&shaping, record, &out, &err));
    assert_ok(
        shaping_add_output(&shaping, record, (struct shaping_text){BYTES("0.3")}, &out, &err));
    assert_string_equal(out.data, "[0.1,2]\n{\"id\":7,\"SageMakerOutput\":0.3}\n");
}

TEST(half_a_row_of_csv_is_refused)
{
    SCOPED(buf_done) struct buf out = {0};
    struct error err;
    assert_false(shaping_add_input(&(struct shaping){0}, (struct shaping_text){BYTES("1,\"p\n")},
                                   &out, &err));
    assert_contains(err.text, "a quote is left open");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_are_never_cut_apart),
        cmocka_unit_test(json_lines_are_filtered_and_joined),
        cmocka_unit_test(half_a_row_of_csv_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
