/* NCCL is hundreds of megabytes, and libsodium's portable code would take longer over it than a
 * short run does. So whole blocks go through the processor's SHA instructions where it has them,
 * and libsodium does the rest. */
#include "worker/host/checksum.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BLOCK_SIZE = 64,
    CHUNK_SIZE = 256 << 10,
};

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

static _Alignas(16) const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

/* Asked once, because in a virtual machine asking is slow. */
static bool has_instructions(void)
{
    static int known = -1;
    unsigned a, b, c, d;
    if (known < 0)
        known = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_SHA);
    return known;
}

/* The instructions want the eight words a to h in two registers, and do two rounds at a time. */
__attribute__((target("sha,ssse3"))) static void compress(uint32_t state[8],
                                                          const unsigned char *bytes, size_t blocks)
{
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    uint32_t lanes[8] = {state[5], state[4], state[1], state[0],
                         state[7], state[6], state[3], state[2]};
    __m128i abef = _mm_loadu_si128((__m128i *)lanes), cdgh = _mm_loadu_si128((__m128i *)lanes + 1);

    for (; blocks--; bytes += BLOCK_SIZE) {
        __m128i old_abef = abef, old_cdgh = cdgh, words[4];
        for (int i = 0; i < 4; i++)
            words[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)bytes + i), big_endian);
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) {
            __m128i input = _mm_add_epi32(words[i % 4], ((const __m128i *)round_constants)[i]);
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(input, 8));
            __m128i next = _mm_sha256msg1_epu32(words[i % 4], words[(i + 1) % 4]);
            next = _mm_add_epi32(next, _mm_alignr_epi8(words[(i + 3) % 4], words[(i + 2) % 4], 4));
            words[i % 4] = _mm_sha256msg2_epu32(next, words[(i + 3) % 4]);
        }
        abef = _mm_add_epi32(abef, old_abef);
        cdgh = _mm_add_epi32(cdgh, old_cdgh);
    }

    _mm_storeu_si128((__m128i *)lanes, abef);
    _mm_storeu_si128((__m128i *)lanes + 1, cdgh);
    static const int lane_of[8] = {3, 2, 7, 6, 1, 0, 5, 4};
    for (int i = 0; i < 8; i++)
        state[i] = lanes[lane_of[i]];
}

/* Returns how many bytes it took. `sum` must stand at the start of a block. */
static size_t absorb_quickly(crypto_hash_sha256_state *sum, const unsigned char *bytes,
                             size_t length)
{
    size_t blocks = has_instructions() ? length / BLOCK_SIZE : 0;
    if (blocks)
        compress(sum->state, bytes, blocks);
    sum->count += blocks * BLOCK_SIZE * 8;
    return blocks * BLOCK_SIZE;
}
#else
static size_t absorb_quickly(crypto_hash_sha256_state *sum, const unsigned char *bytes,
                             size_t length)
{
    return 0;
}
#endif

int checksum_file(const char *path, char text[CHECKSUM_TEXT_SIZE], struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(err, "cannot open %s", path);

    unsigned char *chunk = xcalloc(1, CHUNK_SIZE), digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256_state sum;
    crypto_hash_sha256_init(&sum);
    size_t length;
    do {
        length = fread(chunk, 1, CHUNK_SIZE, file);
        size_t taken = absorb_quickly(&sum, chunk, length);
        crypto_hash_sha256_update(&sum, chunk + taken, length - taken);
    } while (length == CHUNK_SIZE);
    int status = ferror(file) ? error_errno(err, "cannot read %s", path) : 0;
    crypto_hash_sha256_final(&sum, digest);
    sodium_bin2hex(text, CHECKSUM_TEXT_SIZE, digest, sizeof digest);
    free(chunk);
    fclose(file);
    return status;
}
