/* With libcrypto, which uses the processor's SHA instructions. NCCL is hundreds of megabytes, and
 * libsodium's portable code would take longer over it than a short run does. The old interface
 * reads no configuration and loads no provider, so it can be linked into a package. */
#include "worker/host/checksum.h"

#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>
#include <sodium.h>
#include <stdio.h>

int checksum_file(const char *path, char text[CHECKSUM_TEXT_SIZE], struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(err, "cannot open %s", path);

    unsigned char chunk[64 << 10], digest[SHA256_DIGEST_LENGTH];
    SHA256_CTX sum;
    SHA256_Init(&sum);
    while (!feof(file) && !ferror(file))
        SHA256_Update(&sum, chunk, fread(chunk, 1, sizeof chunk, file));
    int status = ferror(file) ? error_errno(err, "cannot read %s", path) : 0;
    SHA256_Final(digest, &sum);
    if (status == 0)
        sodium_bin2hex(text, CHECKSUM_TEXT_SIZE, digest, sizeof digest);
    fclose(file);
    return status;
}
