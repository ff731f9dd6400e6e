/* Settings, and the addresses made from them. Nothing here opens a connection. */
#include "aws/endpoint.h"
#include "aws/source.h"
#include "base/vec.h"
#include "bytes.h"
#include "http/tls.h"

/* Replaces the environment with "NAME=VALUE NAME=VALUE". */
static void set_environment(const char *text)
{
    SCOPED(strv_done) struct strv items = {0};
    strv_split(&items, text, " ");
    clearenv();
    VEC_EACH(item, &items) {
        char *value = *item;
        const char *name = strsep(&value, "=");
        setenv(name, value, true);
    }
}

static const char settings[] = "\xef\xbb\xbf# a comment\r\n"
                               "[default]\r\n"
                               "Region = eu-west-1 ; Ireland\r\n"
                               "s3 =\r\n"
                               "  ; nested\r\n"
                               "  addressing_style = path\r\n"
                               "  region = not-this\r\n"
                               "output: json\r\n"
                               "\r\n"
                               "[ profile   \"my lab\" ]  # why not\r\n"
                               "  credential_process = get --tag #1 a=b\r\n"
                               "  aws_secret_access_key = a#b;c==\r\n"
                               "  region = from-config\r\n"
                               "  empty =\r\n"
                               "  after = 1\r\n"
                               "[stray]\r\n"
                               "region = ignored";

TEST(files_are_read_as_people_write_them)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(aws_config_done) struct aws_config config = {0};
    struct error err;
    scratch_write(home, ".aws/config", settings);
    scratch_write(home, "keys", "[my lab]\nregion=from-credentials\n[bare]\n");
    set_environment("AWS_SHARED_CREDENTIALS_FILE=~/keys AWS_PROFILE=");
    setenv("HOME", home, true);
    assert_ok(aws_config_load(&config, &err));
    static const char *const cases[][3] = {
        {"default", "region", "eu-west-1"},
        {"default", "s3.addressing_style", "path"},
        {"default", "output", "json"},
        {"my lab", "credential_process", "get --tag #1 a=b"},
        {"my lab", "aws_secret_access_key", "a#b;c=="},
        {"my lab", "region", "from-credentials"},
        {"my lab", "empty", "(none)"},
        {"my lab", "after", "1"},
        {"my lab", "output", "(none)"},
        {"stray", "region", "(none)"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_string_equal(aws_config_get(&config, cases[i][0], cases[i][1]) ?: "(none)",
                            cases[i][2]);
    }
    assert_true(aws_config_has_profile(&config, "bare"));

    setenv("AWS_PROFILE", "absent", true);
    assert_fails(aws_config_load(&config, &err), ERROR_INVALID, "no AWS profile 'absent'");
}

TEST(values_are_continued_and_inherited_as_in_botocore)
{
    static const char file[] = "[profile own]\n"
                               "region =\n"
                               "s3 =\n"
                               "  endpoint_url = http://own\n"
                               "credential_process = get\n"
                               "    --user me\n"
                               "    # a comment\n"
                               "  [--tag=1]\n"
                               "output = json\n"
                               "[DEFAULT]\n"
                               "region = eu-west-1\n"
                               "s3 =\n"
                               "  addressing_style = path\n"
                               "[profile bare]\n";
    static const char *const cases[][3] = {
        {"own", "credential_process", "get\n--user me\n[--tag=1]"},
        {"own", "output", "json"},
        {"own", "region", "(none)"},
        {"own", "s3.addressing_style", "(none)"},
        {"bare", "region", "eu-west-1"},
        {"bare", "s3.addressing_style", "path"},
        {"default", "region", "(none)"},
    };
    SCOPED(aws_config_done) struct aws_config config = {0};
    struct error err;
    assert_ok(aws_config_parse(&config.settings, file, &err));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_string_equal(aws_config_get(&config, cases[i][0], cases[i][1]) ?: "(none)",
                            cases[i][2]);
    }
    assert_ok(aws_config_parse(&config.credentials, "[DEFAULT]\nregion = x", &err));
    assert_false(aws_config_has_profile(&config, "DEFAULT"));
}

TEST(a_bad_line_is_named_but_not_shown)
{
    static const char *const cases[] = {"[a]\nsecret", "\nsecret = 1", "\n[secret",
                                        "[a]\n= secret"};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(aws_config_done) struct aws_config config = {0};
        struct error err;
        assert_fails(aws_config_parse(&config.settings, cases[i], &err), ERROR_INVALID, "line 2");
        assert_null(strstr(err.text, "secret"));
    }
}

/* The URL of a key, or the error. */
static char *url_of(const char *environment, const char *file, const char *service,
                    const char *bucket, const char *key)
{
    SCOPED(aws_config_done) struct aws_config config = {.profile = "default"};
    SCOPED(endpoint_done) struct endpoint endpoint = {0};
    struct error err;
    set_environment(environment);
    assert_ok(aws_config_parse(&config.settings, file, &err));
    if (!endpoint_load(&endpoint, &config, service, &err)) {
        return xstrdup(err.text);
    }
    SCOPED(endpoint_target_done)
    struct endpoint_target target = endpoint_target(&endpoint, bucket, key, "");
    return TAKE(target.url);
}

#define VIRTUAL "SPOTTER_S3_ADDRESSING_STYLE=virtual "

TEST(the_address_follows_region_style_and_bucket_name)
{
    static const char *const cases[][3] = {
        {"", "data", "https://data.s3.us-east-1.amazonaws.com/k"},
        {"AWS_REGION=eu-west-1 AWS_DEFAULT_REGION=x", "a.b",
         "https://s3.eu-west-1.amazonaws.com/a.b/k"},
        {"AWS_DEFAULT_REGION=cn-north-1", "Old_1",
         "https://s3.cn-north-1.amazonaws.com.cn/Old_1/k"},
        {"AWS_USE_FIPS_ENDPOINT=True AWS_USE_DUALSTACK_ENDPOINT=true", "data",
         "https://data.s3-fips.dualstack.us-east-1.amazonaws.com/k"},
        {"SPOTTER_S3_ADDRESSING_STYLE=path", "data", "https://s3.us-east-1.amazonaws.com/data/k"},
        {"AWS_ENDPOINT_URL=http://h:9000/", "data", "http://h:9000/data/k"},
        {"AWS_ENDPOINT_URL=https://h/s3//", "data", "https://h/s3/data/k"},
        {VIRTUAL "AWS_ENDPOINT_URL=http://h:9000", "a.b", "http://a.b.h:9000/k"},
        {VIRTUAL "AWS_ENDPOINT_URL=http://127.0.0.1:9", "data", "http://127.0.0.1:9/data/k"},
        {VIRTUAL "AWS_ENDPOINT_URL=http://[::1]:9", "data", "http://[::1]:9/data/k"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_owned_equal(url_of(cases[i][0], "", "s3", cases[i][1], "k"), cases[i][2]);
    }
    assert_owned_equal(url_of("AWS_ENDPOINT_URL=http://h", "", "s3", "data", "a b/../+é=~?"),
                       "http://h/data/a%20b/../%2B%C3%A9%3D~%3F");
    assert_owned_equal(url_of("", "", "s3", "data", NULL),
                       "https://data.s3.us-east-1.amazonaws.com/");
    assert_owned_equal(url_of("S3_ENDPOINT_URL=http://h", "", "sts", NULL, NULL),
                       "https://sts.us-east-1.amazonaws.com/");
}

#define FIPS " AWS_USE_FIPS_ENDPOINT=true"
#define DUAL_STACK " AWS_USE_DUALSTACK_ENDPOINT=true"

/* The hosts are those that botocore's endpoint rules give. */
TEST(each_partition_has_its_own_domains)
{
    static const char *const cases[][3] = {
        {"eusc-de-east-1", "s3", "s3.eusc-de-east-1.amazonaws.eu"},
        {"eusc-de-east-1" DUAL_STACK, "s3", "s3.dualstack.eusc-de-east-1.amazonaws.eu"},
        {"eusc-de-east-1" DUAL_STACK, "sts", "sts.eusc-de-east-1.api.amazonwebservices.eu"},
        {"cn-north-1" DUAL_STACK, "sts", "sts.cn-north-1.api.amazonwebservices.com.cn"},
        {"eu-isoe-west-1", "s3", "s3.eu-isoe-west-1.cloud.adc-e.uk"},
        {"us-iso-east-1" FIPS, "sts", "sts-fips.us-iso-east-1.c2s.ic.gov"},
        {"us-isob-east-1", "s3", "s3.us-isob-east-1.sc2s.sgov.gov"},
        {"us-isof-south-1", "s3", "s3.us-isof-south-1.csp.hci.ic.gov"},
        {"us-gov-west-1" FIPS, "s3", "s3-fips.us-gov-west-1.amazonaws.com"},
        {"us-gov-west-1" FIPS, "sts", "sts.us-gov-west-1.amazonaws.com"},
        {"us-gov-west-1" FIPS DUAL_STACK, "sts", "sts-fips.us-gov-west-1.api.aws"},
        {"us-east-1" FIPS, "sts", "sts-fips.us-east-1.amazonaws.com"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep) char *environment = xasprintf("AWS_REGION=%s", cases[i][0]);
        SCOPED(freep) char *url = xasprintf("https://%s/", cases[i][2]);
        assert_owned_equal(url_of(environment, "", cases[i][1], NULL, NULL), url);
    }
}

TEST(the_most_specific_endpoint_wins)
{
    const char *general = "[default]\nendpoint_url = http://f";
    const char *nested = "[default]\nendpoint_url = http://f\ns3 =\n endpoint_url = http://e";
    const char *services = "[default]\nendpoint_url = http://f\nservices = own\n"
                           "[services own]\ns3 =\n endpoint_url = http://d";
    const char *const cases[][3] = {
        {"AWS_ENDPOINT_URL_S3=http://a S3_ENDPOINT_URL=http://b", services, "http://a/"},
        {"S3_ENDPOINT_URL=http://b AWS_ENDPOINT_URL=http://c", services, "http://b/"},
        {"AWS_ENDPOINT_URL_S3= AWS_ENDPOINT_URL=http://c", services, "http://c/"},
        {"", services, "http://d/"},
        {"", nested, "http://e/"},
        {"", general, "http://f/"},
        {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", general,
         "https://s3.us-east-1.amazonaws.com/"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_owned_equal(url_of(cases[i][0], cases[i][1], "s3", NULL, NULL), cases[i][2]);
    }
}

TEST(wrong_settings_are_named)
{
    static const char *const cases[][2] = {
        {"AWS_ENDPOINT_URL=localhost:9000", "'localhost:9000' is not a URL"},
        {"AWS_ENDPOINT_URL=http://", "is not a URL"},
        {"AWS_ENDPOINT_URL=http://h/?x", "is not a URL"},
        {"AWS_ENDPOINT_URL=http://me:secret@h", "'@h' is not a URL"},
        {"AWS_REGION=eu.west/1", "is not a region"},
        {"SPOTTER_S3_ADDRESSING_STYLE=host", "write auto, path or virtual"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep) char *text = url_of(cases[i][0], "", "s3", "data", "k");
        assert_contains(text, cases[i][1]);
    }
}

#define FULL "AWS_CONTAINER_CREDENTIALS_FULL_URI="

TEST(credentials_in_plain_http_come_only_from_next_door)
{
    static const char *const cases[][2] = {
        {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/v2/x", "http://169.254.170.2/v2/x"},
        {FULL "http://127.0.0.9:80/x", "http://127.0.0.9:80/x"},
        {FULL "http://[fd00:ec2::23]/v1", "http://[fd00:ec2::23]/v1"},
        {FULL "https://keys.example/x", "https://keys.example/x"},
        {FULL "http://keys.example/x", "refused"},
        {FULL "http://127.0.0.1.example/x", "refused"},
        {FULL "file:///keys", "refused"},
        {"", "refused"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep) char *url = NULL;
        struct error err;
        set_environment(cases[i][0]);
        assert_string_equal(source_container_url(&url, &err) ? url : "refused", cases[i][1]);
    }
}

TEST(instance_metadata_has_its_documented_addresses)
{
    struct aws_config config = {.profile = "default"};
    set_environment("");
    assert_owned_equal(source_instance_url(&config), "http://169.254.169.254/latest/");
    set_environment("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=ipv6");
    assert_owned_equal(source_instance_url(&config), "http://[fd00:ec2::254]/latest/");
    set_environment("AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9/");
    assert_owned_equal(source_instance_url(&config), "http://127.0.0.1:9/latest/");
}

TEST(a_command_is_split_but_not_expanded)
{
    static const char *const cases[][2] = {
        {" a  'b c'\t\"d \\\" \\e\" f\\ g '' ", "a|b c|d \" \\e|f g|"},
        {"a $HOME ;b `c` * ~", "a|$HOME|;b|`c`|*|~"},
        {"a 'b", "a quote is not closed"},
        {" ", "the command is empty"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv argv = {0};
        struct error err;
        bool ok = source_split_command(cases[i][0], &argv, &err);
        assert_owned_equal(ok ? strv_join(&argv, "|") : xstrdup(err.text), cases[i][1]);
    }
}

TEST(damaged_keys_are_refused_without_being_shown)
{
    struct aws_credentials keys;
    struct error err;
    assert_fails(source_keys("AK", "", NULL, NULL, "here", &keys, &err), ERROR_INVALID,
                 "from here lack the secret key");
    assert_fails(source_keys("AK", "hidden\r", NULL, NULL, "here", &keys, &err), ERROR_INVALID,
                 "line break");
    assert_null(strstr(err.text, "hidden"));
    assert_fails(source_keys("AK", "SK", NULL, "soon", "here", &keys, &err), ERROR_INVALID,
                 "'soon', which is not a time");
}

TEST(named_certificates_come_before_the_systems)
{
    set_environment("SSL_CERT_FILE=/my/ca.pem");
    assert_string_equal(tls_ca_file(), "/my/ca.pem");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_read_as_people_write_them),
        cmocka_unit_test(values_are_continued_and_inherited_as_in_botocore),
        cmocka_unit_test(a_bad_line_is_named_but_not_shown),
        cmocka_unit_test(the_address_follows_region_style_and_bucket_name),
        cmocka_unit_test(each_partition_has_its_own_domains),
        cmocka_unit_test(the_most_specific_endpoint_wins),
        cmocka_unit_test(wrong_settings_are_named),
        cmocka_unit_test(credentials_in_plain_http_come_only_from_next_door),
        cmocka_unit_test(instance_metadata_has_its_documented_addresses),
        cmocka_unit_test(a_command_is_split_but_not_expanded),
        cmocka_unit_test(damaged_keys_are_refused_without_being_shown),
        cmocka_unit_test(named_certificates_come_before_the_systems),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
