#include "spec/save_policy.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"

bool save_policy_parse_keep(const char *text, int64_t *ret_keep, struct error *err)
{
    return str_to_int(text, 1, SAVE_POLICY_MAX_KEEP, ret_keep) ||
           error_set(err, ERROR_INVALID,
                     "the number of saves to keep must be from 1 to %d, not '%s'",
                     SAVE_POLICY_MAX_KEEP, text);
}

char *save_policy_split(const char *text, int64_t *ret_save)
{
    const char *at = strrchr(text, '@');
    *ret_save = 0;
    return at && at > text && str_to_int(at + 1, 1, INT32_MAX, ret_save)
               ? xstrndup(text, (size_t)(at - text))
               : xstrdup(text);
}
