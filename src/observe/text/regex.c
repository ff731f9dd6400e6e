#include "observe/text/regex.h"

#include "base/mem.h"

enum { MATCH_LIMIT = 100000 };

struct regex {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

bool regex_compile(const char *pattern, uint32_t options, pcre2_code **ret_code, struct error *err)
{
    int fault;
    size_t offset;
    *ret_code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &fault, &offset, NULL);
    if (*ret_code) {
        return true;
    }
    PCRE2_UCHAR why[256];
    pcre2_get_error_message(fault, why, sizeof(why));
    return error_set(err, ERROR_INVALID, "%s, at <HERE> in %.*s<HERE>%s", (const char *)why,
                     (int)offset, pattern, pattern + offset);
}

bool regex_new(const char *pattern, struct regex **ret_regex, struct error *err)
{
    pcre2_code *code;
    if (!regex_compile(pattern, 0, &code, err)) {
        return false;
    }
    struct regex *regex = xmalloc(sizeof(*regex));
    *regex = (struct regex){code, mem_checked(pcre2_match_data_create(1, NULL)),
                            mem_checked(pcre2_match_context_create(NULL))};
    pcre2_set_match_limit(regex->limits, MATCH_LIMIT);
    *ret_regex = regex;
    return true;
}

void regex_free(struct regex *regex)
{
    if (regex) {
        pcre2_match_context_free(regex->limits);
        pcre2_match_data_free(regex->match);
        pcre2_code_free(regex->code);
        free(regex);
    }
}

bool regex_matches(const struct regex *regex, const char *text)
{
    return pcre2_match(regex->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, regex->match,
                       regex->limits) >= 0;
}
