#include "host/agent/agent_message.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "spec/layout.h"

/* More is read than is shown, so that a secret is masked before it is cut. */
enum { READ_BYTES = 8192 };

void agent_message_keep(const struct attempt *attempt, struct outcome *outcome)
{
    SCOPED(freep) char *from = path_join(attempt->ml, "output/message");
    if (!attempt->spec->kind->request_file || !attempt_holds(attempt, from)) {
        return;
    }
    SCOPED(fd_close) int fd = open(from, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char text[READ_BYTES + 1] = "";
    if (fd < 0 || read(fd, text, READ_BYTES) <= 0) {
        return;
    }
    SCOPED(freep) char *message = own_secrets_mask(text);
    SCOPED(freep)
    char *to =
        layout_attempt_file(attempt->job_dir, attempt->number, attempt->host, LAYOUT_MESSAGE);
    struct error err;
    if (!fs_write(to, message, strlen(message), 0600, &err)) {
        log_warning("%s", err.text);
    }
    SCOPED(freep) char *line = utf8_printable(str_trim(message));
    if (outcome->reason && *line && !strstr(outcome->reason, line)) {
        SCOPED(freep) char *reason = outcome->reason;
        outcome->reason = xasprintf("%s; its message: %s", reason, line);
    }
}
