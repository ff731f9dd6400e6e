/* tls: making OpenSSL work, and finding the certificates to trust, in whatever image we run. */
#pragma once

/* The file of trusted certificates that SSL_CERT_FILE names, else the distribution's, else NULL. */
const char *tls_ca_file(void);
