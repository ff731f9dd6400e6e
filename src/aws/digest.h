/* digest: computes every checksum that S3 knows, behind one interface. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "aws/wire.h"
#include "formats/crc.h"

/* From the cheapest to the dearest. */
enum digest_kind {
    DIGEST_CRC32C,
    DIGEST_CRC32,
    DIGEST_CRC64NVME,
    DIGEST_SHA256,
    DIGEST_SHA1,
    DIGEST_MD5,
};

struct digest {
    enum digest_kind kind;
    uint64_t crc;
    struct evp_md_ctx_st *hash; /* NULL for a CRC */
};

/* A CRC has its most significant byte first. */
struct digest_value {
    unsigned char bytes[32];
    size_t len;
};

void digest_init(struct digest *digest, enum digest_kind kind);
void digest_done(struct digest *digest);
void digest_add(struct digest *digest, const void *data, size_t len);

/* The value of what has been added. The digest then starts afresh. */
struct digest_value digest_finish(struct digest *digest);

struct digest_value digest_of(enum digest_kind kind, const void *data, size_t len);

struct digest_value digest_hmac_sha256(const void *key, size_t key_len, const void *data,
                                       size_t len);

const char *digest_name(enum digest_kind kind);  /* "CRC32C" */
enum crc_kind digest_crc(enum digest_kind kind); /* CRC_NONE for a hash */

struct wire_text digest_base64(struct digest_value value);
struct wire_text digest_hex(struct digest_value value);

/* As S3 writes a CRC-32C, and reads a CRC of any kind. */
struct wire_text digest_format_crc32c(uint32_t crc);
bool digest_parse_crc(enum digest_kind kind, const char *text, uint64_t *ret_crc);
