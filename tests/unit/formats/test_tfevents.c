#include "base/fs.h"
#include "bytes.h"
#include "formats/tfevents.h"

#define FIXTURES "fixtures/formats/events"

static int64_t prefix_of(const struct buf *events, size_t size)
{
    SCOPED(fd_close) int fd = bytes_open(events->data, events->len);
    return tfevents_valid_prefix(fd, (int64_t)size);
}

TEST(every_cut_gives_the_last_whole_record)
{
    SCOPED(buf_done) struct buf events = bytes_of_file(FIXTURES, "six-records.tfevents");
    int64_t last = 0;
    int records = 0;
    for (size_t size = 0; size <= events.len; size++) {
        int64_t end = prefix_of(&events, size);
        if (end != last) {
            assert_int_equal(end, size);
            records++;
        }
        last = end;
    }
    assert_int_equal(records, 6);
    assert_int_equal(last, events.len);
}

TEST(only_the_checksum_of_the_length_counts)
{
    SCOPED(buf_done) struct buf events = bytes_of_file(FIXTURES, "six-records.tfevents");
    int64_t fifth_end = prefix_of(&events, events.len - 1);
    events.data[events.len - 1] ^= 1;
    assert_int_equal(prefix_of(&events, events.len), events.len);
    events.data[fifth_end + 8] ^= 1;
    assert_int_equal(prefix_of(&events, events.len), fifth_end);
}

TEST(zeros_and_a_file_that_shrank_add_nothing)
{
    SCOPED(buf_done) struct buf events = bytes_of_file(FIXTURES, "six-records.tfevents");
    int64_t end = (int64_t)events.len;
    assert_int_equal(prefix_of(&events, events.len + 100), 0);
    buf_add(&events, (char[64]){0}, 64);
    assert_int_equal(prefix_of(&events, events.len), end);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_gives_the_last_whole_record),
        cmocka_unit_test(only_the_checksum_of_the_length_counts),
        cmocka_unit_test(zeros_and_a_file_that_shrank_add_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
