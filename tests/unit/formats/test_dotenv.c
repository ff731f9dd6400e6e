#include "unit.h"

#include "formats/dotenv.h"

static bool parse(const char *text, struct strv *variables, struct error *err)
{
    SCOPED(strv_done) struct strv outside = {0};
    strv_split(&outside, "HOME=/h EMPTY=", " ");
    return dotenv_parse(text, &outside, variables, err);
}

TEST(files_as_people_write_them)
{
    static const char *const cases[][2] = {
        {"\n  # note\nA=1\r\nB=2\rC=3", "A=1|B=2|C=3"},
        {"export A = b c \t\n\texport\tB=\nexport=1\nexported=2", "A=b c|B=|export=1|exported=2"},
        {"A=b # note\nB=b#c\nC= # note\nD=#fff", "A=b|B=b#c|C=|D=#fff"},
        {"A='$HOME \\n \"#' # it's\nB=\"a\\n\\\"\\$HOME\\d\"", "A=$HOME \\n \"#|B=a\n\"$HOME\\d"},
        {"KEY=\"one\r\ntwo\"\r\nB='x\ny'", "KEY=one\ntwo|B=x\ny"},
        {"A=$HOME/a\nB=\"${A}b\"\nC=${NO}:${EMPTY:-d}", "A=/h/a|B=/h/ab|C=:d"},
        {"A=pa$$word$\nB=${\nC=$(id)", "A=pa$$word$|B=${|C=$(id)"},
        {"A={\"a\": 1}\nB=C:\\new\nC=a==\nD=it's", "A={\"a\": 1}|B=C:\\new|C=a==|D=it's"},
        {"HOME\nexport EMPTY # note", "HOME=/h|EMPTY="},
        {"A=1\nA=2", "A=2"},
        {"A=${NO:-${HOME}/x}y\nB=${HOME:-${NO:-z}}\nC=${NO:-${", "A=/h/xy|B=/h|C=${NO:-${"},
        {"A='C:\\new'\nB=\"C:\\\\new\"\nC=\"C:\\data\"", "A=C:\\new|B=C:\\new|C=C:\\data"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv variables = {0};
        struct error err;
        assert_ok(parse(cases[i][0], &variables, &err));
        assert_owned_equal(strv_join(&variables, "|"), cases[i][1]);
    }
}

TEST(a_fault_is_named_by_its_line_alone)
{
    static const char *const cases[][2] = {
        {"A='1\n2'\nsecret", "line 3: write it as"},
        {"a-b=secret", "line 1: write it as"},
        {"=secret", "line 1: write it as"},
        {"\nA=\"secret\nB=1", "line 2: the value starts"},
        {"A=\"C:\\secret\\train\"", "line 1: the value looks like a Windows path"},
        {"A='a'secret", "line 1: the value starts"},
        {"A=secret\xe9", "not UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv variables = {0};
        struct error err;
        assert_false(parse(cases[i][0], &variables, &err));
        assert_contains(err.text, cases[i][1]);
        assert_null(strstr(err.text, "secret"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_as_people_write_them),
        cmocka_unit_test(a_fault_is_named_by_its_line_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
