/* portblock: reserves a range of free TCP ports, which no other job of any user is given for as
 * long as this process holds it. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

/* All zeros holds nothing. */
struct portblock {
    int base;
    VEC(int) holds;
};

bool portblock_take(struct portblock *block, int size, struct error *err);
void portblock_done(struct portblock *block);

/* A loopback address for one of the hosts that share this machine, which no other job has. */
char *portblock_address(const struct portblock *block, size_t host);
