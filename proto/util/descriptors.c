#include "proto/util/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/util/file.h"

size_t descriptors_raise_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return 0;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        return files.rlim_max;
    return files.rlim_cur;
}

void descriptors_close_from(int first)
{
    struct strings names = {0};
    struct error ignored;
    file_list("/proc/self/fd", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        int fd = (int)strtol(names.at[i], NULL, 10);
        if (fd >= first)
            close(fd);
    }
    strings_free(&names);
}

int descriptors_keep(int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

void descriptors_release(int fd)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return;
    dup2(null, fd);
    close(null);
}

void descriptors_reserve_standard(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}
