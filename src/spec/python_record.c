#include "spec/python_record.h"

#include "base/mem.h"
#include "base/path.h"
#include "base/units.h"
#include "spec/layout.h"

#define RECORD_MAX_BYTES (16 * MIB)

enum { RECORD_VERSION = 1 };

/* Not through json_replace, whose wait for the disk would hold up the script's first output. A
 * record that is cut short is no JSON, and reads as none. */
bool python_record_write(const char *job_dir, json_t *python, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_PYTHON);
    SCOPED_JSON json_t *record = json_pack("{si sO}", "Version", RECORD_VERSION, "Python", python);
    return json_write(path, record, 0600, err);
}

json_t *python_record_read(const char *job_dir)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_PYTHON);
    SCOPED_JSON json_t *record = NULL;
    struct error absent;
    json_read(path, RECORD_MAX_BYTES, &record, &absent);
    return json_get_int(record, "Version", 0) == RECORD_VERSION
               ? json_incref(json_object_get(record, "Python"))
               : NULL;
}
