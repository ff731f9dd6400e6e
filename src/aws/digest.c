#include "aws/digest.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"

static const struct {
    const char *name;
    size_t len;
    enum crc_kind crc;
} kinds[] = {
    [DIGEST_CRC32C] = {"CRC32C", 4, CRC_32C},
    [DIGEST_CRC32] = {"CRC32", 4, CRC_32},
    [DIGEST_CRC64NVME] = {"CRC64NVME", 8, CRC_64NVME},
    [DIGEST_SHA256] = {"SHA256", 32, CRC_NONE},
    [DIGEST_SHA1] = {"SHA1", 20, CRC_NONE},
    [DIGEST_MD5] = {"MD5", 16, CRC_NONE},
};

static EVP_MD *hashes[ARRAY_LEN(kinds)];

/* Looking one up costs more than hashing a small request, so it is done once. */
static void fetch_hashes(void)
{
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        /* On a host in FIPS mode the default would be no MD5. It guards no secret here. */
        hashes[i] = kinds[i].crc == CRC_NONE ? EVP_MD_fetch(NULL, kinds[i].name, "-fips") : NULL;
    }
}

static const EVP_MD *hash_of(enum digest_kind kind)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_hashes);
    return mem_checked(hashes[kind]);
}

void digest_init(struct digest *digest, enum digest_kind kind)
{
    *digest = (struct digest){.kind = kind};
    if (kinds[kind].crc == CRC_NONE) {
        digest->hash = mem_checked(EVP_MD_CTX_new());
        EVP_DigestInit_ex2(digest->hash, hash_of(kind), NULL);
    }
}

void digest_done(struct digest *digest)
{
    EVP_MD_CTX_free(TAKE(digest->hash));
}

void digest_add(struct digest *digest, const void *data, size_t len)
{
    if (digest->hash) {
        EVP_DigestUpdate(digest->hash, data, len);
    } else {
        digest->crc = crc_add(kinds[digest->kind].crc, digest->crc, data, len);
    }
}

struct digest_value digest_finish(struct digest *digest)
{
    struct digest_value value = {.len = kinds[digest->kind].len};
    if (digest->hash) {
        EVP_DigestFinal_ex(digest->hash, value.bytes, NULL);
        EVP_DigestInit_ex2(digest->hash, NULL, NULL);
        return value;
    }
    for (size_t i = value.len; i-- > 0; digest->crc >>= 8) {
        value.bytes[i] = (unsigned char)digest->crc;
    }
    return value;
}

struct digest_value digest_of(enum digest_kind kind, const void *data, size_t len)
{
    struct digest_value value = {.len = kinds[kind].len};
    if (kinds[kind].crc != CRC_NONE) {
        return digest_finish(&(struct digest){kind, .crc = crc_add(kinds[kind].crc, 0, data, len)});
    }
    EVP_Digest(data, len, value.bytes, NULL, hash_of(kind), NULL);
    return value;
}

/* RFC 2104. OpenSSL's own looks up its algorithms for each call, which takes longer than the work.
 */
struct digest_value digest_hmac_sha256(const void *key, size_t key_len, const void *data,
                                       size_t len)
{
    enum { BLOCK_BYTES = 64, INNER_PAD = 0x36, OUTER_PAD = 0x5c };
    unsigned char block[BLOCK_BYTES] = {0};
    struct digest_value value;
    if (key_len > BLOCK_BYTES) {
        value = digest_of(DIGEST_SHA256, key, key_len);
        memcpy(block, value.bytes, value.len);
    } else {
        memcpy(block, key, key_len);
    }
    SCOPED(digest_done) struct digest digest = {0};
    digest_init(&digest, DIGEST_SHA256);
    for (int pass = 0; pass < 2; pass++) {
        unsigned char padded[BLOCK_BYTES];
        for (size_t i = 0; i < BLOCK_BYTES; i++) {
            padded[i] = block[i] ^ (pass == 0 ? INNER_PAD : OUTER_PAD);
        }
        digest_add(&digest, padded, BLOCK_BYTES);
        digest_add(&digest, pass == 0 ? data : value.bytes, pass == 0 ? len : value.len);
        value = digest_finish(&digest);
    }
    return value;
}

const char *digest_name(enum digest_kind kind)
{
    return kinds[kind].name;
}

enum crc_kind digest_crc(enum digest_kind kind)
{
    return kinds[kind].crc;
}

struct wire_text digest_base64(struct digest_value value)
{
    return wire_base64(value.bytes, value.len);
}

struct wire_text digest_hex(struct digest_value value)
{
    struct wire_text hex = {0};
    for (size_t i = 0; i < value.len; i++) {
        hex.text[2 * i] = "0123456789abcdef"[value.bytes[i] >> 4];
        hex.text[2 * i + 1] = "0123456789abcdef"[value.bytes[i] & 15];
    }
    return hex;
}

struct wire_text digest_format_crc32c(uint32_t crc)
{
    return digest_base64(digest_finish(&(struct digest){.kind = DIGEST_CRC32C, .crc = crc}));
}

bool digest_parse_crc(enum digest_kind kind, const char *text, uint64_t *ret_crc)
{
    struct digest_value value = {.len = kinds[kind].len};
    size_t len = strlen(text);
    if (kinds[kind].crc == CRC_NONE || len > sizeof(value.bytes) ||
        EVP_DecodeBlock(value.bytes, (const unsigned char *)text, (int)len) < 0 ||
        !str_eq(digest_base64(value).text, text)) {
        return false;
    }
    *ret_crc = 0;
    for (size_t i = 0; i < value.len; i++) {
        *ret_crc = *ret_crc << 8 | value.bytes[i];
    }
    return true;
}
