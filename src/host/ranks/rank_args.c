/* The hub's orders as words of its command line, where each minder reads them too. */
#include "host/ranks/ranks.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"

enum { ORDER_HOST = 1, ORDER_GRACE, ORDER_SERVES, ORDER_COUNT, ORDER_WORDS };

void ranks_orders_add(struct strv *argv, const struct ranks_orders *orders)
{
    strv_add(argv, "_launch");
    strv_add(argv, orders->host);
    strv_addf(argv, "%lld", (long long)orders->grace_ms);
    strv_add(argv, orders->serves_others ? "shared" : "local");
    strv_addf(argv, "%zu", orders->launcher.len);
    strv_extend(argv, orders->launcher.items);
    strv_extend(argv, orders->rank.items);
}

bool ranks_orders_parse(char *const *argv, struct ranks_orders *orders)
{
    while (*argv && !str_eq(*argv, "_launch")) {
        argv++;
    }
    int64_t len = 0;
    while (argv[len]) {
        len++;
    }
    int64_t count;
    if (len < ORDER_WORDS || !str_to_int(argv[ORDER_GRACE], 0, NEVER_MS, &orders->grace_ms) ||
        !str_to_int(argv[ORDER_COUNT], 1, len - ORDER_WORDS - 1, &count)) {
        return false;
    }
    orders->host = xstrdup(argv[ORDER_HOST]);
    orders->serves_others = str_eq(argv[ORDER_SERVES], "shared");
    for (int64_t i = ORDER_WORDS; i < len; i++) {
        strv_add(i < ORDER_WORDS + count ? &orders->launcher : &orders->rank, argv[i]);
    }
    return true;
}

void ranks_orders_done(struct ranks_orders *orders)
{
    free(orders->host);
    strv_done(&orders->launcher);
    strv_done(&orders->rank);
}
