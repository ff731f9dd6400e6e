#include "server/core/access_keys.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "job/record/job.h"

#define OWN_PREFIX "SPOT"
#define JOB_PREFIX "JOB"

enum { KEY_VERSION = 1, ID_BYTES = 8, SECRET_BYTES = 20 };

/* Linked into place, so that of two processes that make one at once, both get the same. */
static bool create(const char *path, struct error *err)
{
    SCOPED(freep) char *id = random_hex(ID_BYTES);
    SCOPED(freep) char *access_key = xasprintf(OWN_PREFIX "%s", id);
    SCOPED(freep) char *secret_key = random_hex(SECRET_BYTES);
    SCOPED_JSON json_t *json = json_pack("{si ss ss}", "Version", KEY_VERSION, "AccessKeyId",
                                         access_key, "SecretAccessKey", secret_key);
    SCOPED(freep) char *text = json_compact(json);
    SCOPED(freep) char *draft = xasprintf("%s.%s", path, access_key);
    bool ok =
        fs_replace(draft, text, strlen(text), 0600, err) &&
        (link(draft, path) == 0 || errno == EEXIST || error_errno(err, errno, "create %s", path));
    unlink(draft);
    return ok;
}

bool access_keys_load(struct aws_credentials *ret_key, struct error *err)
{
    SCOPED(freep) char *path = NULL;
    SCOPED_JSON json_t *json = NULL;
    if (!home_path("server-key.json", &path, err) || (!fs_exists(path) && !create(path, err)) ||
        !json_read(path, 4 * KIB, &json, err)) {
        return false;
    }
    struct stat st;
    if (stat(path, &st) == 0 && (st.st_mode & 077)) {
        return error_set(err, ERROR_DENIED, "others can read or change %s; run: chmod 600 %s", path,
                         path);
    }
    if (json_get_int(json, "Version", 0) > KEY_VERSION) {
        return error_set(err, ERROR_INVALID, "%s is from a newer Spotter; upgrade this one", path);
    }
    const char *access_key = json_get_str(json, "AccessKeyId");
    const char *secret_key = json_get_str(json, "SecretAccessKey");
    if (str_empty(access_key) || str_empty(secret_key)) {
        return error_set(err, ERROR_CORRUPT, "%s holds no key; remove it to get a new one", path);
    }
    *ret_key = (struct aws_credentials){xstrdup(access_key), .secret_key = xstrdup(secret_key)};
    return true;
}

char *access_keys_derive(const char *parent, const char *purpose)
{
    unsigned char mac[SHA256_DIGEST_LENGTH];
    const unsigned char *made =
        mem_checked(HMAC(EVP_sha256(), parent, (int)strlen(parent), (const unsigned char *)purpose,
                         strlen(purpose), mac, NULL));
    struct buf secret = {0};
    str_add_hex(&secret, made, SECRET_BYTES);
    return buf_take(&secret);
}

void access_keys_make_for_job(const struct aws_credentials *own, const char *job_name,
                              struct aws_credentials *ret_key)
{
    /* The random part keeps a removed job's key from serving a later job of the same name. */
    SCOPED(freep) char *unique = random_hex(ID_BYTES);
    char *access_key = xasprintf(JOB_PREFIX "%s-%s", unique, job_name);
    *ret_key = (struct aws_credentials){
        access_key, .secret_key = access_keys_derive(own->secret_key, access_key)};
}

bool access_keys_look_like_own(const char *access_key)
{
    return str_starts(access_key, OWN_PREFIX);
}

bool access_keys_find_secret(const struct aws_credentials *own, const char *access_key,
                             char **ret_secret, struct error *err)
{
    bool is_own = str_eq(access_key, own->access_key);
    if (!is_own && !access_keys_job_name(access_key)) {
        return error_set(err, ERROR_DENIED,
                         "this server does not know that access key; run: eval \"$(spotter env)\"");
    }
    *ret_secret =
        is_own ? xstrdup(own->secret_key) : access_keys_derive(own->secret_key, access_key);
    return true;
}

const char *access_keys_job_name(const char *access_key)
{
    return str_starts(access_key, JOB_PREFIX) ? str_after(strchrnul(access_key, '-'), "-") : NULL;
}

static bool check_job_runs(const char *access_key, struct error *err)
{
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(job_done) struct job job = {0};
    if (!db_open(&db, err)) {
        return false;
    }
    bool found = job_load(&job, db, access_keys_job_name(access_key), err);
    if (!found && err->kind != ERROR_NOT_FOUND) {
        return false;
    }
    return (found && str_eq(json_get_str(job.spec->settings, ACCESS_KEYS_SETTING), access_key) &&
            !job_is_over(&job)) ||
           error_set(err, ERROR_DENIED, "this key belonged to a job that has ended");
}

bool access_keys_permit(const struct aws_credentials *own, const char *access_key,
                        const char *service, struct error *err)
{
    if (str_eq(access_key, own->access_key)) {
        return true;
    }
    /* The job API could remove a job, and logs hold what other scripts have printed. */
    if (!str_eq(service, "s3") && !str_eq(service, "monitoring") && !str_eq(service, "sts")) {
        return error_set(err, ERROR_DENIED,
                         "a job's key is valid only for S3, CloudWatch's metrics and STS");
    }
    return check_job_runs(access_key, err);
}
