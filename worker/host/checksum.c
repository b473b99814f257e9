/* With libcrypto, which uses the processor's SHA instructions. NCCL is hundreds of megabytes, and
 * libsodium's portable code would take longer over it than a short run does. */
#include "worker/host/checksum.h"

#include <openssl/evp.h>
#include <sodium.h>
#include <stdio.h>

static bool digest_stream(FILE *file, unsigned char digest[EVP_MAX_MD_SIZE], unsigned *size)
{
    unsigned char chunk[64 << 10];
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    bool ok = sum && EVP_DigestInit_ex(sum, EVP_sha256(), NULL);
    while (ok && !feof(file) && !ferror(file))
        ok = EVP_DigestUpdate(sum, chunk, fread(chunk, 1, sizeof chunk, file));
    ok = ok && EVP_DigestFinal_ex(sum, digest, size);
    EVP_MD_CTX_free(sum);
    return ok;
}

int checksum_file(const char *path, char text[CHECKSUM_TEXT_SIZE], struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(err, "cannot open %s", path);

    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size;
    int status = 0;
    if (!digest_stream(file, digest, &size))
        status = error_set(err, "libcrypto cannot compute the SHA-256 of %s", path);
    else if (ferror(file))
        status = error_errno(err, "cannot read %s", path);
    else
        sodium_bin2hex(text, CHECKSUM_TEXT_SIZE, digest, size);
    fclose(file);
    return status;
}
