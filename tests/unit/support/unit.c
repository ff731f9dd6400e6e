#include "unit.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"

void assert_owned_equal(char *actual, const char *expected)
{
    assert_non_null(actual);
    assert_string_equal(actual, expected);
    free(actual);
}

char *scratch_new(void)
{
    char *dir = path_join(getenv("TMPDIR") ?: "/tmp", "spotter-unit-XXXXXX");
    assert_non_null(mkdtemp(dir));
    return dir;
}

void scratch_free(char **dir)
{
    struct error err;
    assert_ok(tree_remove(*dir, &err));
    free(TAKE(*dir));
}

void scratch_write(const char *dir, const char *name, const char *text)
{
    struct error err;
    SCOPED(freep) char *path = path_join(dir, name);
    SCOPED(freep) char *parent = path_dir(path);
    assert_ok(fs_mkdirs(parent, 0777, &err));
    assert_ok(fs_write(path, text, strlen(text), 0666, &err));
}
