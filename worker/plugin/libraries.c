#include "worker/plugin/libraries.h"

#include <dlfcn.h>
#include <stdio.h>

/* glibc 2.34 moved these into libc under a new version, which would keep the plug-in from loading
 * in an older container. There they are in libdl, which NCCL itself needs. */
#if __GLIBC_MINOR__ >= 34 && defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif __GLIBC_MINOR__ >= 34 && defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#endif
#ifdef FIRST_GLIBC
__asm__(".symver dlopen,dlopen@" FIRST_GLIBC);
__asm__(".symver dlsym,dlsym@" FIRST_GLIBC);
__asm__(".symver dladdr,dladdr@" FIRST_GLIBC);
__asm__(".symver dlclose,dlclose@" FIRST_GLIBC);
__asm__(".symver dlerror,dlerror@" FIRST_GLIBC);
#endif
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dladdr
#pragma weak dlclose
#pragma weak dlerror

enum {
    UUID_BYTES = 16
};

static void *open_loaded(const char *name)
{
    return dlopen ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* Also leaves no error of ours for the job's next dlerror. */
static void close_loaded(void *library)
{
    if (library)
        dlclose(library);
    if (dlerror)
        dlerror();
}

static void format_uuid(const uint8_t bytes[UUID_BYTES], struct board_device *device)
{
    size_t at = (size_t)snprintf(device->uuid, sizeof device->uuid, "GPU");
    for (int i = 0; i < UUID_BYTES; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        at += (size_t)snprintf(device->uuid + at, sizeof device->uuid - at, "%s%02x",
                               dash ? "-" : "", bytes[i]);
    }
}

static struct board_device ask_driver(void *driver)
{
    int (*get_device)(int *) = (int (*)(int *))dlsym(driver, "cuCtxGetDevice");
    int (*get_pci)(char *, int, int) =
        (int (*)(char *, int, int))dlsym(driver, "cuDeviceGetPCIBusId");
    int (*get_uuid)(uint8_t *, int) = (int (*)(uint8_t *, int))dlsym(driver, "cuDeviceGetUuid");
    struct board_device device = {0};
    uint8_t uuid[UUID_BYTES];
    int number;
    if (!get_device || get_device(&number) != 0)
        return device;
    if (get_pci && get_pci(device.pci, sizeof device.pci - 1, number) != 0)
        device.pci[0] = '\0';
    if (get_uuid && get_uuid(uuid, number) == 0)
        format_uuid(uuid, &device);
    return device;
}

struct board_device libraries_device(void)
{
    void *driver = open_loaded("libcuda.so.1");
    struct board_device device = driver ? ask_driver(driver) : (struct board_device){0};
    close_loaded(driver);
    return device;
}

int libraries_nccl_version(const void *address)
{
    Dl_info holder;
    if (!dladdr || !dladdr(address, &holder))
        return 0;
    /* The main program cannot be opened by its name. */
    void *nccl = open_loaded(holder.dli_fname);
    int (*get_version)(int *) = (int (*)(int *))dlsym(nccl ? nccl : RTLD_DEFAULT, "ncclGetVersion");
    int version = 0;
    if (get_version && get_version(&version) != 0)
        version = 0;
    close_loaded(nccl);
    return version;
}
