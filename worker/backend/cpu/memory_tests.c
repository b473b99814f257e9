#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/backend/cpu/device_tests.h"
#include "worker/backend/cpu/memory.h"
#include "worker/backend/cpu/stream.h"
#include "worker/backend/test_data.h"

/* The arguments of either job below. A check expects the pattern unless `expected` is given. */
struct words_job {
    struct stream_job job;
    uint64_t *words;
    size_t count;
    struct word_pattern pattern;
    const uint64_t *expected;
    struct mismatches *found;
};

/* Peers reach the file through /proc. In another container the numbers may be another's, which
 * the inode shows. */
struct exported_file {
    int pid, fd;
    dev_t device;
    ino_t inode;
    size_t bytes;
};

_Static_assert(sizeof(struct exported_file) <= PEER_HANDLE_SIZE, "a handle holds it");

static int submit(struct stream *stream, struct words_job arguments)
{
    struct words_job *own = xcalloc(1, sizeof *own);
    *own = arguments;
    cpu_stream_submit(stream, &own->job);
    return 0;
}

static void run_fill(struct stream_job *job)
{
    const struct words_job *own = (struct words_job *)job;
    for (size_t i = 0; i < own->count; i++)
        own->words[i] = pattern_word(own->pattern, i);
}

static int fill(uint64_t *words, size_t count, struct word_pattern pattern, struct stream *stream,
                struct error *err)
{
    return submit(stream, (struct words_job){{run_fill}, words, count, pattern});
}

static void run_check(struct stream_job *job)
{
    const struct words_job *own = (struct words_job *)job;
    for (size_t i = 0; i < own->count; i++) {
        uint64_t expected = own->expected ? own->expected[i] : pattern_word(own->pattern, i);
        if (own->words[i] != expected && own->found->count++ == 0)
            note_wrong_word(own->found, own->pattern.seed, own->pattern.first + i, expected,
                            own->words[i]);
    }
}

static int verify(const uint64_t *words, size_t count, struct word_pattern pattern,
                  struct mismatches *found, struct stream *stream, struct error *err)
{
    return submit(stream,
                  (struct words_job){{run_check}, (uint64_t *)words, count, pattern, NULL, found});
}

static int compare(const uint64_t *words, const uint64_t *expected, size_t count,
                   uint64_t iteration, struct mismatches *found, struct stream *stream,
                   struct error *err)
{
    return submit(stream, (struct words_job){
                              {run_check}, (uint64_t *)words, count, {iteration}, expected, found});
}

static void *allocate_pinned(size_t bytes, struct error *err)
{
    return cpu_allocate(bytes, false, err);
}

static void *map_file(int fd, size_t bytes, int access, struct error *err)
{
    void *memory = mmap(NULL, bytes, access, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (memory == MAP_FAILED) {
        error_errno(err, "cannot map %zu bytes", bytes);
        return NULL;
    }
    cpu_add_device_memory(memory, bytes);
    return memory;
}

static void unmap(void *memory, size_t bytes)
{
    cpu_remove_device_memory(memory);
    munmap(memory, bytes);
}

static void *allocate_exported(size_t bytes, unsigned char handle[PEER_HANDLE_SIZE],
                               struct error *err)
{
    struct stat file;
    void *memory = NULL;
    int fd = memfd_create("pgstore peer memory", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 || fstat(fd, &file) < 0)
        error_errno(err, "cannot make memory for peers");
    else
        memory = map_file(fd, bytes, PROT_READ | PROT_WRITE, err);
    if (memory)
        memcpy(handle, &(struct exported_file){getpid(), fd, file.st_dev, file.st_ino, bytes},
               sizeof(struct exported_file));
    else if (fd >= 0)
        close(fd);
    return memory;
}

static void release_exported(void *memory, const unsigned char handle[PEER_HANDLE_SIZE])
{
    struct exported_file exported;
    memcpy(&exported, handle, sizeof exported);
    unmap(memory, exported.bytes);
    close(exported.fd);
}

static void *map(const unsigned char handle[PEER_HANDLE_SIZE], size_t bytes, struct error *err)
{
    struct exported_file exported;
    struct stat file;
    char path[64];
    memcpy(&exported, handle, sizeof exported);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", exported.pid, exported.fd);
    if (stat(path, &file) < 0 || file.st_dev != exported.device || file.st_ino != exported.inode ||
        (size_t)file.st_size < bytes) {
        error_set(err, "the peer's process cannot be seen from here");
        return NULL;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, "cannot open the peer's memory");
        return NULL;
    }
    void *memory = map_file(fd, bytes, PROT_READ, err);
    close(fd);
    return memory;
}

const struct memory_test_ops cpu_memory_tests = {
    .fill = fill,
    .verify = verify,
    .compare = compare,
    .allocate_pinned = allocate_pinned,
    .release_pinned = cpu_release,
    .allocate_exported = allocate_exported,
    .release_exported = release_exported,
    .map = map,
    .unmap = unmap,
};
