/* Preloaded, it makes everything in the folder NFS_FOLDER look as if it were on NFS. */
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int statfs(const char *path, struct statfs *info)
{
    long status = syscall(SYS_statfs, path, info);
    const char *folder = getenv("NFS_FOLDER");
    if (status == 0 && folder && strstr(path, folder))
        info->f_type = NFS_SUPER_MAGIC;
    return (int)status;
}
