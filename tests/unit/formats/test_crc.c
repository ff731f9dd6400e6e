#include "bytes.h"
#include "formats/crc.h"

TEST(the_published_check_values_come_out)
{
    assert_int_equal(crc32_add(0, "123456789", 9), 0xcbf43926);
    assert_int_equal(crc32c_add(0, "123456789", 9), 0xe3069283);
    assert_int_equal(crc_add(CRC_64NVME, 0, "123456789", 9), 0xae8b14860a799888);
}

TEST(adding_and_joining_agree_at_any_split)
{
    SCOPED(buf_done) struct buf bytes = bytes_random(1, 5000);
    for (enum crc_kind kind = CRC_NONE; kind <= CRC_64NVME; kind++) {
        uint64_t whole = crc_add(kind, 0, bytes.data, bytes.len);
        for (size_t split = 0; split <= bytes.len; split += 125) {
            size_t rest = bytes.len - split;
            uint64_t a = crc_add(kind, 0, bytes.data, split);
            uint64_t b = crc_add(kind, 0, bytes.data + split, rest);
            assert_int_equal(crc_add(kind, a, bytes.data + split, rest), whole);
            assert_int_equal(crc_join(kind, a, b, (int64_t)rest), whole);
        }
    }
}

TEST(joining_holds_for_terabytes)
{
    const int64_t len = INT64_C(5) << 40;
    assert_int_equal(crc32c_join(crc32c_join(1, 2, len), 3, len + 1),
                     crc32c_join(1, crc32c_join(2, 3, len + 1), 2 * len + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_published_check_values_come_out),
        cmocka_unit_test(adding_and_joining_agree_at_any_split),
        cmocka_unit_test(joining_holds_for_terabytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
