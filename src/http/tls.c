#include "http/tls.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/fs.h"
#include "base/str.h"

/* The image's OpenSSL settings may demand providers that a static binary cannot load, and the first
 * digest anywhere in the program would read them. This only sets flags: nothing is loaded yet.
 * Without NO_ATEXIT, exit would pull the library from under threads that still use it. */
__attribute__((constructor)) static void ignore_openssl_settings(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
}

const char *tls_ca_file(void)
{
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Alpine, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
        "/etc/ssl/cert.pem",
        "/opt/conda/ssl/cacert.pem",
    };
    const char *named = getenv("SSL_CERT_FILE");
    if (!str_empty(named)) {
        return named;
    }
    for (size_t i = 0; i < ARRAY_LEN(usual); i++) {
        if (fs_is_file(usual[i])) {
            return usual[i];
        }
    }
    return NULL;
}
