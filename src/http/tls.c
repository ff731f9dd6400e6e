#include "http/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"

struct tls_trust {
    char *file;           /* or NULL */
    pthread_mutex_t lock; /* guards the rest */
    X509_STORE *store;    /* NULL until a connection needs it */
    struct stat loaded;   /* the file, as `store` has it */
};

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

struct tls_trust *tls_trust_new(const char *ca_file)
{
    struct tls_trust *trust = xmalloc(sizeof(*trust));
    *trust = (struct tls_trust){.file = xstrdup(ca_file), .lock = PTHREAD_MUTEX_INITIALIZER};
    return trust;
}

void tls_trust_free(struct tls_trust *trust)
{
    if (trust) {
        X509_STORE_free(trust->store);
        free(trust->file);
        free(trust);
    }
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

DEFINE_FREEP(X509_STORE, X509_STORE_free)

static bool refresh(struct tls_trust *trust, struct error *err)
{
    const char *file = trust->file ?: tls_ca_file();
    const char *dir = getenv("SSL_CERT_DIR");
    struct stat now = {0};
    int code = file && stat(file, &now) < 0 ? errno : 0;
    if (trust->store && (code || is_same_file(&now, &trust->loaded))) {
        return true;
    }
    if (code) {
        return error_errno(err, code, "read %s", file);
    }
    SCOPED(X509_STORE_freep) X509_STORE *store = mem_checked(X509_STORE_new());
    if (file && !X509_STORE_load_file(store, file)) {
        ERR_clear_error();
        /* One that was good before may be in the middle of being rewritten. */
        return trust->store ||
               error_set(err, ERROR_INVALID, "%s is no readable file of PEM certificates", file);
    }
    if (!str_empty(dir)) {
        X509_STORE_load_path(store, dir);
    }
    /* As in curl, a certificate that is listed need not be a root. */
    X509_STORE_set_flags(store, X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN);
    X509_STORE_free(trust->store);
    trust->store = TAKE(store);
    trust->loaded = now;
    return true;
}

bool tls_trust_apply(struct tls_trust *trust, void *context, struct error *err)
{
    pthread_mutex_lock(&trust->lock);
    bool ok = refresh(trust, err);
    if (ok) {
        SSL_CTX_set1_verify_cert_store(context, trust->store);
    }
    pthread_mutex_unlock(&trust->lock);
    return ok;
}
