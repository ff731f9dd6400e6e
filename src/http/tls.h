/* tls: starting OpenSSL, and finding the certificates to trust, in whatever image we run. */
#pragma once

/* Call before any use of OpenSSL, from any thread. The image's OpenSSL settings are ignored: they
 * may demand providers that a static binary cannot load. */
void tls_start(void);

/* The file of trusted certificates that SSL_CERT_FILE names, else the distribution's, else NULL. */
const char *tls_ca_file(void);
