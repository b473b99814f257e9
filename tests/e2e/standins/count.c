/* Preloaded, it answers in place of the process that asks the driver for its GPUs, with the line
 * that is in the file STANDIN_COUNT. While there is no such line, it waits like a cold driver. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CHILD_LINK_FD = 3
};

__attribute__((constructor)) static void answer(int argc, char **argv)
{
    const char *path = getenv("STANDIN_COUNT");
    if (!path || argc != 2 || strcmp(argv[1], "--inventory-process") != 0)
        return;
    char line[1024] = "";
    while (!strchr(line, '\n')) {
        usleep(10000);
        FILE *file = fopen(path, "r");
        if (!file || !fgets(line, sizeof line, file))
            line[0] = '\0';
        if (file)
            fclose(file);
    }
    dprintf(CHILD_LINK_FD, "%s", line);
    while (read(CHILD_LINK_FD, line, sizeof line) != 0)
        usleep(10000);
    _exit(0);
}
