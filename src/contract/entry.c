#include "contract/entry.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/text.h"

#define ELF_MAGIC "\177ELF"

enum entry_kind entry_kind_of(const char *name, bool has_setup_py)
{
    if (has_setup_py && !str_ends(name, ".sh")) {
        return ENTRY_PACKAGE;
    }
    return str_ends(name, ".py") ? ENTRY_SCRIPT : ENTRY_COMMAND;
}

char *entry_module(const char *name)
{
    return xstrndup(name, strlen(name) - (str_ends(name, ".py") ? strlen(".py") : 0));
}

void entry_add_python(struct strv *argv, enum entry_kind kind, const char *python, const char *name)
{
    strv_add(argv, python);
    if (kind == ENTRY_SCRIPT) {
        strv_addf(argv, "%s%s", *name == '-' ? "./" : "", name);
        return;
    }
    char *module = entry_module(str_after(name, "./") ?: name);
    for (char *slash = module; (slash = strchr(slash, '/'));) {
        *slash = '.';
    }
    strv_add(argv, "-m");
    strv_add_owned(argv, module);
}

/* As the kernel reads it: a program, and the rest of the line as one argument. */
static void add_interpreter(struct strv *argv, const char *head)
{
    const char *rest = str_after(head, "#!") ?: "";
    SCOPED(freep) char *line = xstrndup(rest, strcspn(rest, "\n"));
    char *program = str_trim(line);
    size_t len = strcspn(program, " \t");
    strv_add_owned(argv, len > 0 ? xstrndup(program, len) : xstrdup("/bin/sh"));
    if (program[len]) {
        strv_add(argv, str_trim(program + len));
    }
}

void entry_add_command(struct strv *argv, const char *name, const char *head)
{
    if (!str_starts(head, ELF_MAGIC)) {
        add_interpreter(argv, head);
    }
    strv_addf(argv, "%s%s", *name == '/' ? "" : "./", name);
}

bool entry_check_head(const struct buf *head, struct error *err)
{
    const char *text = buf_str(head);
    const char *newline = memchr(text, '\n', head->len);
    return str_starts(text, ELF_MAGIC) ||
           text_check(text, newline ? (size_t)(newline - text) : head->len, err);
}

size_t entry_first_cr_line(const char *head)
{
    const char *end = strchr(head, '\n') ? strstr(head, "\r\n") : strchr(head, '\r');
    size_t number = end != NULL;
    for (const char *c = head; end && c < end; c++) {
        number += *c == '\n';
    }
    return number;
}

bool entry_is_windows_text(const char *head)
{
    return str_skip_bom(head) != head || entry_first_cr_line(head) == 1;
}

void entry_add_unix_text(struct buf *out, const struct buf *text)
{
    const char *end = buf_str(text) + text->len;
    bool only_cr = !strchr(buf_str(text), '\n');
    for (const char *at = str_skip_bom(buf_str(text)); at < end; at++) {
        if (*at == '\r' && only_cr) {
            buf_add_char(out, '\n');
        } else if (at[0] != '\r' || at[1] != '\n') {
            buf_add_char(out, *at);
        }
    }
}
