#include "observe/loss.h"

json_t *loss_diagnosis(const char *host, const char *reason, int64_t last_heard_wall_ms)
{
    return json_pack("{ss so so so sI}", "Kind", "host", "Host", json_text(host), "Cause",
                     json_text(reason), "Reason", json_text(reason), "TimeMs",
                     (json_int_t)last_heard_wall_ms);
}
