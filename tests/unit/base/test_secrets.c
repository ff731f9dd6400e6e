#include "base/secrets.h"
#include "base/str.h"
#include "unit.h"

#define H SECRETS_MASK

/* Made up, and in pieces so that no scanner of repositories takes it for real. */
#define RANDOM "q7Zx2LmP9aKd4VtR8sYw1NcB"

static void check_mask(const struct secrets *secrets, const char *text, const char *expected)
{
    assert_owned_equal(secrets_mask(secrets, text), expected);
    assert_owned_equal(secrets_mask(secrets, expected), expected);
}

TEST(a_name_and_its_value_decide_together)
{
    static const struct {
        const char *name, *value;
        bool hidden;
    } table[] = {
        {"hf_token", "x", true},
        {"HF_TOKEN_2", "\"abc\"", true},
        {"--accesstoken", "x", true},
        {"WANDB_API_KEY", "x", true},
        {"openaiApiKey", "x", true},
        {"COMET_KEY", "x", true},
        {"PGPASSWORD", "1234", true},
        {"db.password", "/slash", true},
        {"DB_PASS", "hunter2", true},
        {"MYSQL_PWD", "hunter2", true},
        {"AWS_SECRET_ACCESS_KEY", "/" RANDOM, true},
        {"client-secret", "x", true},
        {"SLACK_WEBHOOK_URL", "https://chat.example/hooks/a", true},
        {"neptune_key", RANDOM, true},
        {"GITHUB_TOKEN_READONLY", "x", true},
        {"password_prod", "x", true},
        {"secret_sauce", "x", true},
        {"BASIC_AUTH", "me:pw", true},
        {"hf_tokens", "x,y", true},
        {"deploy_tokens", RANDOM, true},
        {"DB_PASSWORDS", "a", true},
        {"apikeys", "x", true},
        {"-u", "bob:pw", true},
        {"--proxy-user", "bob@example.com:123456", true},
        {"auth", "bob:pw", true},
        {"-u", "train.py", false},
        {"--user", "1000:1000", false},
        {"-u", "http://host/a", false},
        {"tokens", "1024", false},
        {"train_tokens", "2000000000", false},
        {"special_tokens", "sep,cls", false},
        {"LABEL_KEY", "label_text", false},
        {"TOKEN_BUDGET", "4096", false},
        {"max_tokens", "512", false},
        {"n_token", "50257", false},
        {"eos_token", "end", false},
        {"sentinel_token", "<extra_id_0>", false},
        {"use_auth_token", "True", false},
        {"hf_token", "", false},
        {"hf_token", "\"\"", false},
        {"tokenizer", "bert", false},
        {"TOKENIZERS_PARALLELISM", "false", false},
        {"token_pooling", "mean", false},
        {"label_key", "text", false},
        {"model_key", "resnet50", false},
        {"s3_key", "data/part-00001.csv", false},
        {"token_file", "token.txt", false},
        {"secret_name", "prod/db", false},
        {"KmsKeyId", RANDOM, false},
        {"GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp.json", false},
        {"PWD", "/tmp/" RANDOM, false},
        {"author", "me@example.com", false},
        {"signature", "serving_default", false},
        {"revision", "0123456789abcdef0123456789abcdef01234567", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        SCOPED(freep) char *masked = secrets_mask_value(NULL, table[i].name, table[i].value);
        if (!str_eq(masked, table[i].hidden ? H : table[i].value)) {
            fail_msg("%s=%s gives %s", table[i].name, table[i].value, masked);
        }
    }
}

TEST(shapes_are_masked_in_any_text)
{
    static const char *const table[][2] = {
        {"bad hf_" RANDOM ".", "bad " H "."},
        {"key sk-proj-" RANDOM " is wrong", "key " H " is wrong"},
        {"(AKIA"
         "ABCDEFGH12345678)",
         "(" H ")"},
        {"eyJ" RANDOM "." RANDOM ".a-b", H},
        {"Authorization: Bearer " RANDOM, "Authorization: Bearer " H},
        {"clone 'https://me:pw@git.example/a'", "clone 'https://me:" H "@git.example/a'"},
        {"redis://:p@s/s@host", "redis://:" H "@s/s@host"},
        {"postgres://me:a/b@c@host/db", "postgres://me:" H "@host/db"},
        {"https://" RANDOM "@git.example", "https://" H "@git.example"},
        {"https://" RANDOM ":x-oauth-basic@git.example", "https://" H "@git.example"},
        {"https://b/k?X-Amz-Signature=abc&a=1", "https://b/k?X-Amz-Signature=" H "&a=1"},
        {"https://hooks.slack.com/services/T0/B0/" RANDOM, "https://hooks.slack.com/services/" H},
        {"api_key=x,project=y", "api_key=" H ",project=y"},
        {"host=a password=b user=c", "host=a password=" H " user=c"},
        {"AccountName=a;AccountKey=b+c==;", "AccountName=a;AccountKey=" H ";"},
        {"Namespace(lr=1, hf_token='a b')", "Namespace(lr=1, hf_token='" H "')"},
        {"{'password': 'a\\'b', 'n': 1}", "{'password': '" H "', 'n': 1}"},
        {"\"{\\\"api_key\\\": \\\"x\\\"}\"", "\"{\\\"api_key\\\": \\\"" H "\\\"}\""},
        {"['tool', '--token', 'abc', '--n', '1']", "['tool', '--token', '" H "', '--n', '1']"},
        {"tool --api-key abc123 --n 1", "tool --api-key " H " --n 1"},
        {"os.environ[\"WANDB_API_KEY\"]=\"abc\"; f()",
         "os.environ[\"WANDB_API_KEY\"]=\"" H "\"; f()"},
        {"cfg['db']['password'] = 'abc'", "cfg['db']['password'] = '" H "'"},
        {"environ.setdefault('HF_TOKEN', 'abc')", "environ.setdefault('HF_TOKEN', '" H "')"},
        {"t = getenv('A_TOKEN', default='x') or f(api_key=get('A_KEY', 'abc123'))",
         "t = getenv('A_TOKEN', default='x') or f(api_key=get('A_KEY', '" H "'))"},
        {"api_key: str | None = r\"\"\"abc\"\"\"", "api_key: str | None = r\"\"\"" H "\"\"\""},
        {"token <- 'abc'; password => 'abc'", "token <- '" H "'; password => '" H "'"},
        {"if password == 'hunter2':", "if password == '" H "':"},
        {"{'password': b'abc'}", "{'password': b'" H "'}"},
        {"[(b'X-Api-Key', b'abc'), ('A', 'b')]", "[(b'X-Api-Key', b'" H "'), ('A', 'b')]"},
        {"{'api_key': ['a', 'b'], 'n': ['c']}", "{'api_key': ['" H "', '" H "'], 'n': ['c']}"},
        {"secrets={'db': 'abc'}", "secrets={'db': '" H "'}"},
        {"get(url, auth=(\"bob\",\"pw\"))", "get(url, auth=(\"bob\",\"" H "\"))"},
        {"HTTPBasicAuth(user, 'pw')", "HTTPBasicAuth(user, '" H "')"},
        {"ftp.login('bob', 'pw')", "ftp.login('bob', '" H "')"},
        {"set_password('hunter2')", "set_password('" H "')"},
        {"curl -u bob:pw -H X-Api-Key:" RANDOM, "curl -u bob:" H " -H X-Api-Key:" H},
        {"['curl', '-u', 'bob:pw', 'a']", "['curl', '-u', 'bob:" H "', 'a']"},
        {"Namespace(hf_tokens=['abc'])", "Namespace(hf_tokens=['" H "'])"},
        {"wrong password: hunter2", "wrong password: " H},
        {"-----BEGIN RSA PRIVATE"
         " KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
         "-----BEGIN RSA PRIVATE"
         " KEY-----" H "-----END RSA PRIVATE KEY-----"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        check_mask(NULL, table[i][0], table[i][1]);
    }
}

TEST(errors_and_source_lines_stay_readable)
{
    static const char *const table[] = {
        "KeyError: 'HF_TOKEN'",
        "KeyError: 'layer1.0.conv1.weight'",
        "Missing key(s) in state_dict: \"fc.weight\"",
        "unexpected key: encoder.layer.11.attention",
        "SyntaxError: Unexpected token: 'foo'",
        "NoCredentialsError: Unable to locate credentials",
        "line 3: HF_TOKEN: unbound variable",
        "usage: train.py [--hf_token HF_TOKEN]",
        "the following arguments are required: --hf_token, --epochs",
        "argument --api-key: expected one argument",
        "['tool', '--use-token', '--lr', '1']",
        "    login(token=args.hf_token)",
        "    connect(password=password, user=user)",
        "    password = os.environ[\"DB_PASSWORD\"]",
        "    if token == eos:",
        "sorted(rows, key=len)",
        "hf_hub_download_with_retries failed",
        "job sk-learn-2027-01-03-01-50-31-123 ended",
        "task-0123456789abcdef0123",
        "ssh://git@host/a and http://host:8080/a@b and http://[::1]:80/@a",
        "docker://image:tag@sha256:0123456789abcdef",
        "write it as KEY=VALUE",
        "    os.environ[\"HF_TOKEN\"]=args.token",
        "    token = os.getenv(\"HF_TOKEN_2\")",
        "    password = getpass(\"Password: \")",
        "    for name in (\"HF_TOKEN\", \"WANDB_API_KEY\"):",
        "    headers = {\"Authorization\": f\"Bearer {token}\"}",
        "    if token == 'the':",
        "columns ['token', 'label'] and ('id', 'token', 'label')",
        "tokens: 1024, max_tokens=512, tokens=['the', 'cat'], tokens_per_second=1234.5",
        "missing_keys=['MobileNetV2.weight'], dict_keys(['MobileNetV2'])",
        "python -u train.py; docker run -u 1000:1000; get -u http://host:80",
        "arn:aws:secretsmanager:us-east-1:1:secret:db-AbCd12Ef",
        "step=10 tokens=123456789 loss=0.5",
        "-----BEGIN CERTIFICATE-----\nabc",
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        check_mask(NULL, table[i], table[i]);
    }
}

TEST(a_learned_value_is_masked_however_it_comes_back)
{
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn(&secrets, "hub_token", "\"" RANDOM "\"");
    secrets_learn_words(&secrets,
                        (char *[]){"DB_PASSWORD=postgres", "--passphrase", "a b\\c&d",
                                   "--db=mysql://me:hunter2@host", "PIN_PASSWORD=12", "--epochs",
                                   "123456", "MY_SECRET=secret", "hf_tokens=first111,second22",
                                   "-u", "bob:third333", NULL});
    static const char *const table[][2] = {
        {"x" RANDOM "x", "x" H "x"},
        {"cut q7Zx2LmP9aK...", "cut " H "..."},
        {"| q7Zx2LmP9aKd |\n| 4VtR8sYw1NcB |", "| " H " |\n| " H " |"},
        {"refused 'postgres'.", "refused '" H "'."},
        {"/var/postgres/a postgresql", "/var/postgres/a postgresql"},
        {"a b\\c&d 'a b\\\\c&d' ?p=a%20b%5Cc%26d", H " '" H "' ?p=" H},
        {"second22 and third333 of bob", H " and " H " of bob"},
        {"denied for hunter2", "denied for " H},
        {"line 12, step 123456, the secret key", "line 12, step 123456, the secret key"},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        check_mask(&secrets, table[i][0], table[i][1]);
    }
}

TEST(json_is_masked_at_any_depth)
{
    SCOPED_JSON json_t *json =
        json_pack("{s{ss si} s[sssss] s[{ss}]}", "Env", "A_TOKEN", "abc-def", "N", 1, "Words",
                  "--password", "p", "--n", "abc", "X_SECRET=s", "Notes", "Text", "saw abc-def");
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, json);
    SCOPED_JSON json_t *masked = secrets_mask_json(&secrets, json);
    assert_owned_equal(json_compact(masked),
                       "{\"Env\":{\"A_TOKEN\":\"" H "\",\"N\":1},\"Words\":[\"--password\",\"" H
                       "\",\"--n\",\"abc\",\"X_SECRET=" H "\"],\"Notes\":[{\"Text\":\"saw " H
                       "\"}]}");
    assert_string_equal(json_get_str(json_object_get(json, "Env"), "A_TOKEN"), "abc-def");
}

TEST(the_items_of_a_list_have_its_name)
{
    SCOPED_JSON json_t *json =
        json_pack("{s[ss] ss}", "api_key", "a", "abc-def", "Text", "abc-def");
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, json);
    SCOPED_JSON json_t *masked = secrets_mask_json(&secrets, json);
    assert_owned_equal(json_compact(masked),
                       "{\"api_key\":[\"" H "\",\"" H "\"],\"Text\":\"" H "\"}");
}

TEST(no_context_lets_a_learned_value_through)
{
    static const char *const pieces[] = {
        "://", ":",  "@",        "'",        "\"",  "\\",      " ",    "=",
        ",",   "\n", "--",       "password", "key", "Bearer ", "hf_",  "-----BEGIN PRIVATE KEY",
        "(",   "a",  "\xc3\xa9", "1",        "/",   RANDOM,    "\xff",
    };
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        SCOPED(buf_done) struct buf text = {0};
        for (uint64_t left = random_next(&seed) % 12; left > 0; left--) {
            buf_add_str(&text, pieces[random_next(&seed) % ARRAY_LEN(pieces)]);
        }
        SCOPED(freep) char *exact = xstrdup(buf_str(&text));
        SCOPED(secrets_done) struct secrets secrets = {0};
        secrets_learn(&secrets, "token", RANDOM);
        secrets_learn_words(&secrets, (char *[]){exact, NULL});
        SCOPED(freep) char *masked = secrets_mask(&secrets, exact);
        assert_null(strstr(masked, "q7Zx"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_and_its_value_decide_together),
        cmocka_unit_test(shapes_are_masked_in_any_text),
        cmocka_unit_test(errors_and_source_lines_stay_readable),
        cmocka_unit_test(a_learned_value_is_masked_however_it_comes_back),
        cmocka_unit_test(json_is_masked_at_any_depth),
        cmocka_unit_test(the_items_of_a_list_have_its_name),
        cmocka_unit_test(no_context_lets_a_learned_value_through),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
