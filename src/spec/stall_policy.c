#include "spec/stall_policy.h"

#include "base/str.h"

bool on_stall_parse(const char *text, enum on_stall *ret_action, struct error *err)
{
    static const char *const names[] = {
        [ON_STALL_WARN] = "warn", [ON_STALL_RESTART] = "restart", [ON_STALL_FAIL] = "fail"};
    for (enum on_stall action = 0; action < ARRAY_LEN(names); action++) {
        if (str_eq(text, names[action])) {
            *ret_action = action;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "'%s' is no answer to a stall; use warn, restart or fail",
                     text);
}
