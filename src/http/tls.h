/* tls: makes OpenSSL work, and finds the certificates to trust, in whatever image we run. */
#pragma once

#include "base/error.h"

/* The file of trusted certificates that SSL_CERT_FILE names, else the distribution's, else NULL. */
const char *tls_ca_file(void);

/* The certificates to trust, read once for all connections: a system's take a megabyte. They are
 * read again if their file changes. Any number of threads may use one. */
struct tls_trust;

/* Reads nothing yet. A NULL `ca_file` is tls_ca_file. The folders in SSL_CERT_DIR count too. */
struct tls_trust *tls_trust_new(const char *ca_file);
void tls_trust_free(struct tls_trust *trust);

/* Makes the connections of an SSL_CTX trust these certificates, and no others. */
bool tls_trust_apply(struct tls_trust *trust, void *context, struct error *err);
