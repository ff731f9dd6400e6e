#include "host/train/uv_settings.h"

#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "contract/variables.h"
#include "sys/proc.h"

#define READ_TIMEOUT_MS (2 * MINUTE_MS)

/* Prints pip's settings as JSON on a line of its own, in pip's order of precedence. It works where
 * pip is not installed, as in an environment that uv has made. */
static const char read_program[] =
    "import configparser, json, os, sys\n"
    "get, home = os.environ.get, os.path.expanduser('~')\n"
    "files = [d + '/pip/pip.conf' for d in (get('XDG_CONFIG_DIRS') or '/etc/xdg').split(':')]\n"
    "files += ['/etc/pip.conf']\n"
    "own = get('PIP_CONFIG_FILE', '')\n"
    "if not os.path.exists(own):\n"
    "    files += [home + '/.pip/pip.conf',\n"
    "              (get('XDG_CONFIG_HOME') or home + '/.config') + '/pip/pip.conf']\n"
    "config = configparser.RawConfigParser()\n"
    "config.read([] if own == os.devnull else [*files, sys.prefix + '/pip.conf', own])\n"
    "found = [p for s in ('global', 'install') if config.has_section(s) for p in config.items(s)]\n"
    "found += [(k[4:], v) for k, v in os.environ.items() if k.startswith('PIP_')]\n"
    "print('\\n' + json.dumps({k.lower().replace('_', '-'): v for k, v in found}), end='')\n";

static const struct {
    const char *name;      /* pip's */
    const char *variable;  /* uv's, which keeps a password out of the command line */
    const char *separator; /* between the items of a list there */
    const char *option;    /* uv's, for a switch */
} settings[] = {
    {"index-url", .variable = "UV_INDEX_URL"},
    {"extra-index-url", .variable = "UV_EXTRA_INDEX_URL", .separator = " "},
    {"find-links", .variable = "UV_FIND_LINKS", .separator = ","},
    {"trusted-host", .variable = "UV_INSECURE_HOST", .separator = " "},
    {"constraint", .variable = "UV_CONSTRAINT", .separator = " "},
    {"cert", .variable = "SSL_CERT_FILE"},
    {"no-index", .option = "--no-index"},
    {"break-system-packages", .option = "--break-system-packages"},
    /* These change nothing about what is installed. */
    {.name = "cache-dir"},
    {.name = "config-file"},
    {.name = "default-timeout"},
    {.name = "disable-pip-version-check"},
    {.name = "no-cache-dir"},
    {.name = "no-color"},
    {.name = "no-input"},
    {.name = "progress-bar"},
    {.name = "quiet"},
    {.name = "require-virtualenv"},
    {.name = "retries"},
    {.name = "root-user-action"},
    {.name = "timeout"},
};

static bool file_names_index(const char *dir, const char *name)
{
    SCOPED(freep) char *path = dir ? path_join(dir, name) : NULL;
    SCOPED(buf_done) struct buf text = {0};
    struct error absent;
    return path && fs_read(path, MIB, &text, &absent) &&
           (strstr(buf_str(&text), "index") || strstr(buf_str(&text), "find-links"));
}

bool uv_settings_name_index(const struct strv *env, const char *project_dir)
{
    static const char *const names[] = {"UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL",
                                        "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (!str_empty(strv_getenv(env, names[i]))) {
            return true;
        }
    }
    const char *config_home = strv_getenv(env, "XDG_CONFIG_HOME");
    return file_names_index(project_dir, "uv.toml") || file_names_index("/etc", "uv/uv.toml") ||
           file_names_index(strv_getenv(env, "UV_CONFIG_FILE"), "") ||
           (config_home ? file_names_index(config_home, "uv/uv.toml")
                        : file_names_index(strv_getenv(env, "HOME"), ".config/uv/uv.toml"));
}

static bool is_off(const char *value)
{
    return !*value || str_eq(value, "0") || strcasecmp(value, "false") == 0 ||
           strcasecmp(value, "no") == 0 || strcasecmp(value, "off") == 0;
}

static bool translate(const char *name, const char *value, struct strv *env, struct strv *options)
{
    size_t row = 0;
    while (row < ARRAY_LEN(settings) && !str_eq(settings[row].name, name)) {
        row++;
    }
    if (row == ARRAY_LEN(settings)) {
        /* pip reads its negative switches the wrong way round: "no-x = 0" turns x off. */
        return is_off(value) && !str_starts(name, "no-");
    }
    if (settings[row].option && !is_off(value)) {
        strv_add(options, settings[row].option);
    }
    if (settings[row].variable && *value) {
        SCOPED(strv_done) struct strv items = {0};
        strv_split(&items, value, settings[row].separator ? " \t\n" : "");
        SCOPED(freep) char *joined = strv_join(&items, settings[row].separator ?: "");
        variables_set_default(env, settings[row].variable, joined);
    }
    return true;
}

bool uv_settings_from_pip(const char *python, struct strv *env, struct strv *options,
                          struct error *err)
{
    const struct proc_options reading = {
        .argv = (char *[]){(char *)python, "-I", "-c", (char *)read_program, NULL},
        .env = env->items,
    };
    SCOPED(proc_capture_done) struct proc_capture answer = {0};
    if (!proc_capture(&reading, READ_TIMEOUT_MS, MIB, &answer, err)) {
        return false;
    }
    SCOPED_JSON json_t *found =
        json_loads(strstr(buf_str(&answer.out), "\n{") ?: "", JSON_DISABLE_EOF_CHECK, NULL);
    if (!found) {
        return error_set(err, ERROR_INVALID, "pip's settings cannot be read");
    }
    bool ok = true;
    const char *name;
    const json_t *value;
    json_object_foreach(found, name, value) {
        if (!translate(name, json_string_value(value) ?: "", env, options)) {
            ok = error_set(err, ERROR_INVALID, "uv does not follow pip's setting %s", name);
        }
    }
    return ok;
}
