#include "bytes.h"
#include "formats/xml.h"

static bool parse(const char *text, struct xml **ret_root, struct error *err)
{
    return xml_parse(text, strlen(text), ret_root, err);
}

TEST(a_document_becomes_a_tree)
{
    struct error err;
    SCOPED(xml_freep) struct xml *root = NULL;
    assert_ok(parse(" \r\n <?xml version='1.0'?><s3:List xmlns:s3='x'><Key> a&amp;b&#13; </Key>"
                    "<Other><Key>deeper</Key></Other><Key><![CDATA[<c>]]></Key><Key/></s3:List>",
                    &root, &err));
    assert_string_equal(root->name, "List");
    struct buf seen = {0};
    XML_EACH(key, root, "Key") {
        buf_printf(&seen, "[%s]", buf_str(&key->text));
    }
    assert_owned_equal(buf_take(&seen), "[ a&b\r ][<c>][]");
    assert_string_equal(xml_text(xml_child(root, "Other"), "Key"), "deeper");
    assert_null(xml_text(xml_child(root, "Missing"), "Key"));
}

TEST(broken_and_boundless_documents_are_refused)
{
    SCOPED(buf_done) struct buf deep = {0};
    SCOPED(buf_done) struct buf wide = {0};
    buf_add_str(&wide, "<a>");
    for (int i = 0; i < 200000; i++) {
        buf_add_str(&deep, "<a>");
        buf_add_str(&wide, "<b/>");
    }
    const char *const cases[][2] = {
        {"", "no element"},
        {"<a><b>cut", "no element"},
        {"<a></b>", "mismatched"},
        {"<a/><a/>", "junk"},
        {"<a>\xff</a>", "not well-formed"},
        {"<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>", "DOCTYPE"},
        {deep.data, "too many"},
        {wide.data, "too many"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct xml *root;
        assert_fails(parse(cases[i][0], &root, &err), ERROR_INVALID, cases[i][1]);
    }
}

TEST(exactly_the_text_that_can_be_carried_comes_back)
{
    static const char *const pieces[] = {"a",  "&", "<", "]]>",  "\"",   "\r",          "\n",
                                         "\t", " ", "é", "\x01", "\xff", "\xef\xbf\xbe"};
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        SCOPED(buf_done) struct buf text = {0};
        SCOPED(buf_done) struct buf document = {0};
        SCOPED(xml_freep) struct xml *root = NULL;
        struct error err;
        for (int i = 0; i < round % 6; i++) {
            buf_add_str(&text, pieces[random_next(&seed) % ARRAY_LEN(pieces)]);
        }
        xml_add_element(&document, "Key", buf_str(&text));
        assert_int_equal(parse(document.data, &root, &err), xml_can_carry(buf_str(&text)));
        if (root) {
            assert_string_equal(buf_str(&root->text), buf_str(&text));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_document_becomes_a_tree),
        cmocka_unit_test(broken_and_boundless_documents_are_refused),
        cmocka_unit_test(exactly_the_text_that_can_be_carried_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
