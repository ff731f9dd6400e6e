/* resource_config: tells one host about its job's hosts, as resourceconfig.json does. */
#pragma once

#include "host/attempt/attempt.h"

/* The IPv4 address at which scripts reach the host of that index. */
const char *resource_config_address(const struct attempt *attempt, size_t host);

/* The content of resourceconfig.json. */
bool resource_config_of(const struct attempt *attempt, json_t **ret_config, struct error *err);
