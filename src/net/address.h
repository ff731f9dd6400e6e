/* address: parses and resolves IPv4 addresses. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"

/* `host` is numeric, NULL for all of ours, or a name, whose lookup blocks. */
bool address_find(const char *host, int port, struct sockaddr_in *ret_address, struct error *err);

/* Without the port. */
char *address_text(const struct sockaddr_in *address);

/* Which of our addresses `host` would see. Sends nothing. */
bool address_toward(const char *host, char **ret_own, struct error *err);
