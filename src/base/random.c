#include "base/random.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/str.h"

void random_fill(void *data, size_t len)
{
    if (TEMP_FAILURE_RETRY(getrandom(data, len, 0)) != (ssize_t)len) {
        abort();
    }
}

uint64_t random_number(void)
{
    uint64_t number;
    random_fill(&number, sizeof(number));
    return number;
}

char *random_hex(size_t len)
{
    unsigned char bytes[64];
    assert(len <= sizeof(bytes));
    random_fill(bytes, len);
    struct buf text = {0};
    str_add_hex(&text, bytes, len);
    return buf_take(&text);
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}
