/* The masker: any text, as a message, as the words of a command and as JSON. */
#include "base/secret_signs.h"
#include "base/secrets.h"
#include "base/strv.h"
#include "fuzz.h"

#define PLANTED "q7Zx2LmP9aKd4VtR8sYw1NcB"

/* The marks have no room for the NUL, so that the sanitizer sees a mark beyond the text. */
static void check_signs(const char *text)
{
    size_t len = strlen(text);
    SCOPED(freep) bool *marks = xcalloc(MAX(len, 1), sizeof(*marks));
    secret_signs_mark(text, marks);
    SCOPED(freep) char *masked = secrets_mask(NULL, text);
    CHECK(memchr(marks, true, len) ? strstr(masked, SECRETS_MASK) != NULL : str_eq(masked, text));
    CHECK(!fuzz_is_utf8(text) || fuzz_is_utf8(masked));
}

/* Whatever else has been learned, and whatever surrounds it, a known secret is masked. */
static void check_planted(const char *text)
{
    SCOPED(secrets_done) struct secrets secrets = {0};
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, text, " \n");
    secrets_learn(&secrets, "token", PLANTED);
    secrets_learn_words(&secrets, words.items);
    int half = (int)strlen(text) / 2;
    SCOPED(freep) char *planted = xasprintf("%.*s" PLANTED "%s", half, text, text + half);
    SCOPED(freep) char *masked = secrets_mask(&secrets, planted);
    CHECK(!strstr(masked, PLANTED));
}

static void check_json(const char *text)
{
    SCOPED_JSON json_t *json = json_loads(text, 0, NULL);
    if (json) {
        SCOPED(secrets_done) struct secrets secrets = {0};
        secrets_learn_json(&secrets, json);
        SCOPED_JSON json_t *masked = secrets_mask_json(&secrets, json);
        CHECK(json_object_size(masked) == json_object_size(json));
        CHECK(json_array_size(masked) == json_array_size(json));
    }
}

void fuzz_one(char *data, size_t len)
{
    (void)len;
    SCOPED(freep) char *text = xstrdup(data);
    check_signs(text);
    check_planted(text);
    check_json(text);
}
