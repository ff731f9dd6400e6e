/* Signatures, framing, checksums and the meaning of refusals. */
#include <openssl/hmac.h>

#include "aws/credentials.h"
#include "aws/digest.h"
#include "aws/payload.h"
#include "aws/retry.h"
#include "aws/verify.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "bytes.h"
#include "http/http.h"

#define STAMP_MS INT64_C(1738332309000) /* 2025-01-31T14:05:09Z */

TEST(signatures_are_those_that_botocore_makes)
{
    static const struct {
        const char *method, *path, *query, *headers, *service, *token, *signature;
    } cases[] = {
        {"GET", "/", "", "", "s3", NULL,
         "83c1d525d75bdcff9b5784f33716be57693eeb8f0dacc41204862d5ea575956d"},
        {"POST", "/b/k", "uploads", "", "s3", NULL,
         "a2ef9eacf92e27d97b8d423ba57eac30964d4258226964b4db83283d9bfa8a05"},
        {"GET", "/b", "prefix=a%2Fb%20c&list-type=2&list=1&list=0", "", "s3", NULL,
         "23ec36c81997fbbce4176e260dcdfb5a9b334020f82fed316a2c4b88df35c630"},
        {"GET", "/b", "list=0&prefix=a/b+c&list=1&list%2dtype=2", "", "s3", NULL,
         "23ec36c81997fbbce4176e260dcdfb5a9b334020f82fed316a2c4b88df35c630"},
        {"PUT", "/b/epoch%3D1/..//%C3%A9", "",
         "x-amz-meta-a:  two   words |x-amz-meta-a-b: 1|x-amz-meta-a: again", "s3",
         "to/ken==", "c1ada8f119137a884a372b017035375553aa1ff05964c85feaa3dfed90601293"},
        {"POST", "/a%20b", "", "", "sts", NULL,
         "4efaf8f01bb2ddfe8dc83a3863f4207c81be80cf19ededd5e0777bfdafd5ed59"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv headers = {0};
        strv_split(&headers, cases[i].headers, "|");
        strv_split(&headers, "x-amz-content-sha256: UNSIGNED-PAYLOAD|host: h.example", "|");
        struct sigv4_request request = {cases[i].method, cases[i].path,      cases[i].query,
                                        &headers,        "UNSIGNED-PAYLOAD", "eu-west-1",
                                        cases[i].service};
        struct aws_credentials keys = {"AK", "se/cret", .token = (char *)cases[i].token};
        sigv4_sign(&request, &keys, STAMP_MS);
        SCOPED(freep) char *authorization = TAKE(headers.items[headers.len - 1]);
        headers.len--;
        assert_contains(authorization, "AWS4-HMAC-SHA256 Credential=AK/20250131/eu-west-1/");
        assert_contains(authorization, "SignedHeaders=host;x-amz-content-sha256;x-amz-date");
        assert_contains(authorization, cases[i].signature);
        assert_string_not_equal(sigv4_signature(&request, "20250131T140509Z", "other").text,
                                cases[i].signature);
        assert_string_equal(sigv4_signature(&request, "20250131T140509Z", "se/cret").text,
                            cases[i].signature);
    }
}

TEST(names_and_times_are_read_as_services_write_them)
{
    assert_owned_equal(wire_decode("a+b%2Bc%c3%A9%zz%4"), "a b+cé%zz%4");
    assert_null(wire_decode("a%00b"));
    static const struct {
        const char *text;
        int64_t later_ms;
    } times[] = {
        {"2025-01-31T14:05:09Z", 0},
        {"2025-01-31T14:05:09.25Z", 250},
        {"2025-01-31T14:05:09.123456789Z", 123},
        {"2025-01-31T15:35:09+01:30", 0},
        {"2025-01-31T14:05:09", 0},
    };
    int64_t wall_ms;
    for (size_t i = 0; i < ARRAY_LEN(times); i++) {
        assert_true(wire_parse_time(times[i].text, &wall_ms));
        assert_int_equal(wall_ms, STAMP_MS + times[i].later_ms);
    }
    assert_false(wire_parse_time("2025-01-31", &wall_ms));
    assert_false(wire_parse_time("2025-01-31T14:05:09Z!", &wall_ms));
    assert_false(wire_parse_time(NULL, &wall_ms));
    assert_owned_equal(http_url_host("http://me:pass@word@h:90/a@b"), "h:90");
}

TEST(a_crc_of_the_wrong_length_is_not_read)
{
    uint64_t crc;
    assert_true(digest_parse_crc(DIGEST_CRC64NVME, "rosUhgp5mIg=", &crc));
    assert_int_equal(crc, 0xae8b14860a799888);
    assert_false(digest_parse_crc(DIGEST_CRC32, "rosUhgp5mIg=", &crc));
    assert_false(digest_parse_crc(DIGEST_CRC64NVME, "y/Q5Jg==", &crc));
    assert_false(digest_parse_crc(DIGEST_CRC32, "y/Q5Jg==-2", &crc));
    assert_false(digest_parse_crc(DIGEST_CRC32, "", &crc));
}

struct tape {
    const struct buf *bytes;
    int64_t next;
};

static bool read_in_order(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    struct tape *tape = arg;
    assert_int_equal(offset, tape->next);
    memcpy(data, tape->bytes->data + offset, len);
    tape->next += (int64_t)len;
    return true;
}

TEST(framing_is_the_same_however_it_is_read)
{
    static const int64_t lens[] = {1, 9, MIB - 1, MIB, MIB + 1, 2 * MIB + 17};
    SCOPED(buf_done) struct buf bytes = bytes_random(1, 3 * MIB);
    uint64_t seed = 2;
    for (size_t i = 0; i < ARRAY_LEN(lens); i++) {
        SCOPED(buf_done) struct buf expected = {0};
        for (int64_t at = 0; at < lens[i]; at += MIB) {
            size_t len = (size_t)MIN(lens[i] - at, MIB);
            buf_printf(&expected, "%zx\r\n", len);
            buf_add(&expected, bytes.data + 5 + at, len);
            buf_add_str(&expected, "\r\n");
        }
        uint32_t crc = crc32c_add(0, bytes.data + 5, (size_t)lens[i]);
        buf_printf(&expected, "0\r\nx-amz-checksum-crc32c:%s\r\n\r\n",
                   digest_format_crc32c(crc).text);
        struct tape tape = {.bytes = &bytes};
        struct payload payload = {read_in_order, &tape, 5, lens[i], .framed = true};
        assert_int_equal(payload_wire_len(&payload), expected.len);
        for (size_t most = 1000; most <= 2 * MIB; most *= 2000) {
            SCOPED(buf_done) struct buf body = {0};
            struct error err;
            for (tape.next = 5; body.len < expected.len;) {
                size_t len = 1 + random_next(&seed) % MIN(most, expected.len - body.len);
                assert_ok(
                    payload_read(&payload, buf_reserve(&body, len), len, (int64_t)body.len, &err));
                buf_set_len(&body, body.len + len);
            }
            assert_bytes_equal(&body, &expected);
            assert_int_equal(payload.crc32c, crc);
        }
    }
}

#define MD5_ETAG "etag: \"25f9e794323b453885f5181f1b624d0b\""

TEST(every_kind_of_checksum_catches_a_flipped_bit)
{
    static const char *const cases[][2] = {
        {MD5_ETAG "|x-amz-checksum-crc32c: 4waSgw==", "CRC32C"},
        {"x-amz-checksum-crc32: y/Q5Jg==", "CRC32 "},
        {"x-amz-checksum-crc64nvme: rosUhgp5mIg=", "CRC64NVME"},
        {"x-amz-checksum-sha1: 98O8HYCOBHMq32eZZczDTKeuNEE=", "SHA1"},
        {"x-amz-checksum-sha256: FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU=", "SHA256"},
        {"x-amz-checksum-crc32: +vEo6Q==-3", "CRC32 "},
        {MD5_ETAG "|x-amz-server-side-encryption: AES256", "MD5"},
        {MD5_ETAG "|x-amz-checksum-crc32: +vEo6Q==|x-amz-checksum-type: COMPOSITE", "MD5"},
        {"etag: 393E928FCF5925FCBD3A06AAF20B2D38-3", "MD5"},
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv headers = {0};
        SCOPED(verifier_done) struct verifier verifier = {0};
        struct verify_claim claim;
        struct error err;
        strv_split(&headers, cases[i / 2][0], "|");
        assert_true(verify_find_claim(&headers, true, &claim));
        verifier_init(&verifier, &claim, 4);
        verifier_add(&verifier, "123", 3);
        verifier_add(&verifier, i % 2 ? "456788" : "456789", 6);
        if (i % 2) {
            assert_fails(verifier_finish(&verifier, &err), ERROR_CORRUPT, cases[i / 2][1]);
        } else {
            assert_ok(verifier_finish(&verifier, &err));
        }
    }
}

static bool read_memory(void *bytes, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    memcpy(data, ((const struct buf *)bytes)->data + offset, len);
    return true;
}

/* The sizes lie around the ends of MD5's blocks and padding, and of the pieces that are read. */
TEST(parts_that_are_hashed_side_by_side_give_the_etag_that_openssl_does)
{
    static const size_t sizes[] = {1, 55, 56, 63, 64, 65, 120, 32767, 32768, 32769, 70001};
    static const size_t counts[] = {1, 4, 5, 16, 17, 18, 37};
    for (size_t i = 0; i < ARRAY_LEN(sizes) * ARRAY_LEN(counts); i++) {
        size_t part = sizes[i % ARRAY_LEN(sizes)];
        size_t count = counts[i / ARRAY_LEN(sizes)];
        SCOPED(buf_done) struct buf bytes = bytes_random(i, count * part - i % 2 * (part / 2));
        SCOPED(buf_done) struct buf values = {0};
        for (size_t at = 0; at < bytes.len; at += part) {
            struct digest_value value =
                digest_of(DIGEST_MD5, bytes.data + at, MIN(part, bytes.len - at));
            buf_add(&values, value.bytes, value.len);
        }
        struct verify_claim claim = {DIGEST_MD5, true, .parts = (int64_t)count};
        memcpy(claim.value, digest_hex(digest_of(DIGEST_MD5, values.data, values.len)).text, 32);
        for (int is_damaged = 0; is_damaged < 2; is_damaged++) {
            SCOPED(verifier_done) struct verifier verifier = {0};
            struct error err;
            bytes.data[bytes.len / 3] = (char)(bytes.data[bytes.len / 3] ^ is_damaged);
            verifier_init(&verifier, &claim, (int64_t)part);
            assert_ok(verifier_read(&verifier, (int64_t)bytes.len, read_memory, &bytes, &err));
            assert_int_equal(verifier_finish(&verifier, &err), !is_damaged);
        }
    }
}

TEST(an_etag_that_need_not_be_an_md5_is_no_checksum)
{
    static const char *const cases[] = {MD5_ETAG "|x-amz-server-side-encryption: aws:kms",
                                        "etag: \"0x8D\"", "server: none",
                                        "etag: \"25f9e794323b453885f5181f1b624d0b-gzip\""};
    struct verify_claim claim;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv headers = {0};
        strv_split(&headers, cases[i], "|");
        assert_false(verify_find_claim(&headers, true, &claim));
    }
    assert_false(
        verify_find_claim(&(struct strv){(char *[]){MD5_ETAG, NULL}, 1, 2}, false, &claim));
}

TEST(refusals_are_judged_by_code_and_then_by_status)
{
    static const struct {
        int status;
        const char *code;
        enum retry_remedy remedy;
        enum error_kind kind;
    } cases[] = {
        {200, "InternalError", RETRY_LATER, ERROR_TRANSIENT},
        {200, "", RETRY_LATER, ERROR_TRANSIENT},
        {200, "AccessDenied", RETRY_NEVER, ERROR_DENIED},
        {301, "PermanentRedirect", RETRY_NEVER, ERROR_INVALID},
        {400, "RequestTimeout", RETRY_LATER, ERROR_TRANSIENT},
        {400, "ExpiredToken", RETRY_NEW_KEYS, ERROR_DENIED},
        {400, "BadDigest", RETRY_RESEND, ERROR_CORRUPT},
        {400, "KMS.DisabledException", RETRY_NEVER, ERROR_INVALID},
        {400, "KMS.ThrottlingException", RETRY_LATER, ERROR_TRANSIENT},
        {403, "", RETRY_NEVER, ERROR_DENIED},
        {404, "NoSuchKey", RETRY_NEVER, ERROR_NOT_FOUND},
        {404, "NoSuchBucket", RETRY_NEVER, ERROR_INVALID},
        {404, "NoSuchUpload", RETRY_NEVER, ERROR_TRANSIENT},
        {404, "", RETRY_NEVER, ERROR_INVALID}, /* a web server's 404 is not "no checkpoint yet" */
        {409, "ConditionalRequestConflict", RETRY_LATER, ERROR_TRANSIENT},
        {412, "", RETRY_NEVER, ERROR_CONFLICT},
        {429, "", RETRY_LATER, ERROR_TRANSIENT},
        {501, "", RETRY_NEVER, ERROR_INVALID},
        {502, "", RETRY_LATER, ERROR_TRANSIENT},
        {507, "XMinioStorageFull", RETRY_LATER, ERROR_TRANSIENT},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct retry_verdict verdict = retry_judge(cases[i].status, cases[i].code);
        assert_int_equal(verdict.remedy, cases[i].remedy);
        assert_int_equal(verdict.kind, cases[i].kind);
    }
    assert_true(retry_clock_is_off(403, STAMP_MS, STAMP_MS - 6 * MINUTE_MS));
    assert_false(retry_clock_is_off(403, STAMP_MS, STAMP_MS + MINUTE_MS));
    assert_false(retry_clock_is_off(404, STAMP_MS, STAMP_MS + HOUR_MS));
    assert_false(retry_clock_is_off(403, STAMP_MS, 0));
}

TEST(pauses_double_up_to_a_limit)
{
    assert_int_equal(retry_pause_ms(1, 0), 50);
    assert_int_equal(retry_pause_ms(1, 50), 100);
    assert_int_equal(retry_pause_ms(3, 0), 200);
    assert_in_range(retry_pause_ms(INT32_MAX, UINT32_MAX), 2500, 5000);
}

TEST(credentials_are_renewed_well_before_they_expire)
{
    assert_int_equal(credentials_keep_ms(STAMP_MS + HOUR_MS, STAMP_MS), 45 * MINUTE_MS);
    assert_int_equal(credentials_keep_ms(STAMP_MS + 10 * MINUTE_MS, STAMP_MS), 5 * MINUTE_MS);
    assert_int_equal(credentials_keep_ms(STAMP_MS - HOUR_MS, STAMP_MS), 10 * SECOND_MS);
    assert_int_equal(credentials_keep_ms(0, STAMP_MS), 5 * MINUTE_MS);
}

TEST(our_hmac_is_openssl_s_for_keys_of_every_length)
{
    unsigned char bytes[200];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof(bytes); i++) {
        bytes[i] = (unsigned char)random_next(&seed);
    }
    for (size_t len = 0; len <= sizeof(bytes); len++) {
        unsigned char expected[32];
        HMAC(EVP_sha256(), bytes, (int)len, bytes + len, sizeof(bytes) - len, expected, NULL);
        struct digest_value mac = digest_hmac_sha256(bytes, len, bytes + len, sizeof(bytes) - len);
        assert_memory_equal(mac.bytes, expected, sizeof(expected));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(our_hmac_is_openssl_s_for_keys_of_every_length),
        cmocka_unit_test(signatures_are_those_that_botocore_makes),
        cmocka_unit_test(names_and_times_are_read_as_services_write_them),
        cmocka_unit_test(a_crc_of_the_wrong_length_is_not_read),
        cmocka_unit_test(framing_is_the_same_however_it_is_read),
        cmocka_unit_test(every_kind_of_checksum_catches_a_flipped_bit),
        cmocka_unit_test(parts_that_are_hashed_side_by_side_give_the_etag_that_openssl_does),
        cmocka_unit_test(an_etag_that_need_not_be_an_md5_is_no_checksum),
        cmocka_unit_test(refusals_are_judged_by_code_and_then_by_status),
        cmocka_unit_test(pauses_double_up_to_a_limit),
        cmocka_unit_test(credentials_are_renewed_well_before_they_expire),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
