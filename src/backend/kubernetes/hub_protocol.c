#include "backend/kubernetes/hub_protocol.h"

#include <openssl/evp.h>

#include "base/mem.h"
#include "base/str.h"
#include "spec/layout.h"

json_t *hub_protocol_encode(const struct buf *pieces)
{
    SCOPED(freep) unsigned char *text = xmalloc(pieces->len / 3 * 4 + 5);
    int len = EVP_EncodeBlock(text, (const unsigned char *)buf_str(pieces), (int)pieces->len);
    return json_stringn_nocheck((char *)text, (size_t)len);
}

bool hub_protocol_decode(const json_t *value, struct buf *out)
{
    const char *text = json_string_value(value) ?: "";
    size_t len = json_string_length(value);
    int decoded = EVP_DecodeBlock((unsigned char *)buf_reserve(out, len),
                                  (const unsigned char *)text, (int)len);
    int padding = str_ends(text, "=") + str_ends(text, "==");
    if (decoded < padding) {
        return false;
    }
    buf_set_len(out, out->len + (size_t)(decoded - padding));
    return true;
}

/* Takes a path in the folder "", which begins with a slash. */
static char *relative(char *path)
{
    SCOPED(freep) char *absolute = path;
    return xstrdup(absolute + 1);
}

struct host_paths host_paths_of(const char *host, int attempt)
{
    return (struct host_paths){relative(layout_log("", host)), relative(layout_metrics("", host)),
                               relative(layout_attempt_file("", attempt, host, LAYOUT_EVENTS))};
}

void host_paths_done(struct host_paths *paths)
{
    free(paths->log);
    free(paths->metrics);
    free(paths->events);
}
