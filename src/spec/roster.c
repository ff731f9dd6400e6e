#include "spec/roster.h"

#include "base/fs.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/units.h"
#include "spec/layout.h"

void roster_done(struct roster *roster)
{
    strv_done(&roster->addresses);
    free(roster->secret);
    *roster = (struct roster){0};
}

bool roster_write(const char *job_dir, int attempt, const struct roster *roster, struct error *err)
{
    SCOPED(freep) char *path = layout_attempt_dir(job_dir, attempt, LAYOUT_ROSTER);
    SCOPED_JSON json_t *json =
        json_pack("{so si ss}", "Addresses", json_from_strings(roster->addresses.items), "BasePort",
                  roster->base_port, "Secret", roster->secret);
    json_set_int(json, "KillWaitMs", roster->kill_wait_ms);
    json_set_int(json, "WarningMs", roster->warning_ms);
    json_object_set_new(json, "HasRetries", json_boolean(roster->has_retries));
    SCOPED(freep) char *dir = path_dir(path);
    return fs_mkdirs(dir, 0777, err) && json_write(path, json, 0600, err);
}

bool roster_read(const char *job_dir, int attempt, struct roster *ret_roster, struct error *err)
{
    SCOPED(freep) char *path = layout_attempt_dir(job_dir, attempt, LAYOUT_ROSTER);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, MIB, &json, err)) {
        return false;
    }
    *ret_roster = (struct roster){.base_port = (int)json_get_int(json, "BasePort", 0),
                                  .secret = xstrdup(json_get_str(json, "Secret")),
                                  .has_retries = json_get_bool(json, "HasRetries"),
                                  .kill_wait_ms = json_get_int(json, "KillWaitMs", 0),
                                  .warning_ms = json_get_int(json, "WarningMs", 0)};
    json_to_strings(json_object_get(json, "Addresses"), &ret_roster->addresses);
    return true;
}
