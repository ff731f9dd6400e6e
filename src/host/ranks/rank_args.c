/* The launcher supervisor's arguments as words of its command line, where each rank supervisor
 * reads them too. */
#include "host/ranks/ranks.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"

enum { ARG_HOST = 1, ARG_GRACE, ARG_SERVES, ARG_COUNT, ARG_WORDS };

void rank_args_add(struct strv *argv, const struct rank_args *args)
{
    strv_add(argv, "_launch");
    strv_add(argv, args->host);
    strv_addf(argv, "%lld", (long long)args->grace_ms);
    strv_add(argv, args->serves_others ? "shared" : "local");
    strv_addf(argv, "%zu", args->launcher.len);
    strv_extend(argv, args->launcher.items);
    strv_extend(argv, args->rank.items);
}

bool rank_args_parse(char *const *argv, struct rank_args *args)
{
    while (*argv && !str_eq(*argv, "_launch")) {
        argv++;
    }
    int64_t len = 0;
    while (argv[len]) {
        len++;
    }
    int64_t count;
    if (len < ARG_WORDS || !str_to_int(argv[ARG_GRACE], 0, NEVER_MS, &args->grace_ms) ||
        !str_to_int(argv[ARG_COUNT], 1, len - ARG_WORDS - 1, &count)) {
        return false;
    }
    args->host = xstrdup(argv[ARG_HOST]);
    args->serves_others = str_eq(argv[ARG_SERVES], "shared");
    for (int64_t i = ARG_WORDS; i < len; i++) {
        strv_add(i < ARG_WORDS + count ? &args->launcher : &args->rank, argv[i]);
    }
    return true;
}

void rank_args_done(struct rank_args *args)
{
    free(args->host);
    strv_done(&args->launcher);
    strv_done(&args->rank);
}
