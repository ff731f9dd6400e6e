/* Stands in for libFuzzer: runs a target on the files in the named folders. */
#include <stdio.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "base/vec.h"
#include "fuzz.h"

static void replay(const char *path)
{
    struct error err;
    if (!fs_is_dir(path)) {
        SCOPED(buf_done) struct buf input = {0};
        CHECK_OK(fs_read(path, 64 * MIB, &input, &err));
        fprintf(stderr, "%s\n", path);
        LLVMFuzzerTestOneInput((const uint8_t *)buf_str(&input), input.len);
        return;
    }
    SCOPED(strv_done) struct strv names = {0};
    CHECK_OK(fs_list(path, &names, &err));
    VEC_EACH(name, &names) {
        SCOPED(freep) char *below = path_join(path, *name);
        replay(below);
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        CHECK(fs_is_dir(argv[i])); /* or libFuzzer would refuse to start */
        replay(argv[i]);
    }
    return 0;
}
