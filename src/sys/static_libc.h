/* static_libc: keeps a static binary from loading parts of the C library of whatever image it runs
 * in. Another glibc's name-service modules crash ours. */
#pragma once

/* Call first, before any thread starts. In a static binary, hosts then come only from /etc/hosts
 * and DNS, and users and groups only from their files, whatever nsswitch.conf says. */
void static_libc_prepare(void);
