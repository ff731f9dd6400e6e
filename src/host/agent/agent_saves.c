#include "host/agent/agent_saves.h"

#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/layout.h"

enum { NOTE_VERSION = 1 };

static char *read_stray(const struct attempt *attempt, const char *job)
{
    SCOPED(freep) char *jobs = path_dir(attempt->job_dir);
    SCOPED(freep) char *path = xasprintf("%s/%s/" LAYOUT_STRAY, jobs, job);
    SCOPED_JSON json_t *note = NULL;
    struct error absent;
    json_read(path, MIB, &note, &absent);
    return json_get_int(note, "Version", 0) == NOTE_VERSION ? xstrdup(json_get_str(note, "Path"))
                                                            : NULL;
}

void agent_saves_explain_start(const struct attempt *attempt)
{
    const struct spec *spec = attempt->spec;
    const char *job =
        attempt->number > 1 ? spec->name : json_get_str(spec->settings, SETTING_RESUMES);
    if (!job || attempt->host_index > 0) {
        return;
    }
    struct mirror_status status;
    mirror_status(attempt->checkpoints.mirror, &status);
    bool is_afresh = status.start_save == 0 && status.restored_entries == 0;
    SCOPED(freep) char *stray = read_stray(attempt, job);
    if (stray) {
        log_warning("checkpoints: the script starts %s " SPEC_BASE_DIR
                    "/%s, which %s wrote outside "
                    "the mirrored folder; --checkpoint-dir names the folder to mirror",
                    is_afresh ? "from nothing, and without" : "without", stray,
                    attempt->number > 1 ? "an earlier attempt" : job);
    } else if (is_afresh) {
        log_info("checkpoints: there is no save to restore, so the script starts from nothing");
    }
}

void agent_saves_note_end(const struct attempt *attempt)
{
    if (attempt->host_index > 0 || !attempt->checkpoints.mirror) {
        return;
    }
    struct mirror_status status;
    mirror_status(attempt->checkpoints.mirror, &status);
    SCOPED(freep) char *path = path_join(attempt->job_dir, LAYOUT_STRAY);
    if (status.has_written) {
        unlink(path);
    } else if (*status.stray) {
        SCOPED_JSON json_t *note =
            json_pack("{si so}", "Version", NOTE_VERSION, "Path", json_text(status.stray));
        struct error only_a_hint_is_lost;
        json_write(path, note, 0600, &only_a_hint_is_lost);
    }
}
