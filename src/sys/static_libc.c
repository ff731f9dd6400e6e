#include "sys/static_libc.h"

#include <nss.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/auxv.h>

#include "base/macro.h"

void static_libc_prepare(void)
{
    static const char *const from_files[] = {"passwd", "group", "initgroups", "protocols",
                                             "services"};
    bool has_loader = getauxval(AT_BASE) != 0;
    if (has_loader) {
        return;
    }
    __nss_configure_lookup("hosts", "files dns");
    for (size_t i = 0; i < ARRAY_LEN(from_files); i++) {
        __nss_configure_lookup(from_files[i], "files");
    }
}
