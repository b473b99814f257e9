#include "worker/host/rdma.h"

#include <glob.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/host/attribute.h"

#define RDMA_FOLDER "/sys/class/infiniband/"

struct port_counts {
    double *rates; /* of the ports that are up, in Gb/s */
    size_t up;
    struct buf down;
};

/* NCCL_IB_HCA lists prefixes, each with an optional :PORT, after an optional ^ and =. */
static bool is_selected(const char *selection, const char *device, long port)
{
    bool exclude = *selection == '^';
    selection += exclude;
    bool whole = *selection == '=';
    selection += whole;
    bool listed = !*selection;
    for (const char *entry = selection; *entry; entry += strspn(entry, ",")) {
        size_t length = strcspn(entry, ",:");
        listed |= length && strncmp(device, entry, length) == 0 && (!whole || !device[length]) &&
                  (entry[length] != ':' || strtol(entry + length + 1, NULL, 10) == port);
        entry += strcspn(entry, ",");
    }
    return listed != exclude;
}

/* `folder` is RDMA_FOLDER "DEVICE/ports/NUMBER", and its state reads "4: ACTIVE". */
static void count_port(const char *folder, const char *selection, struct port_counts *counts)
{
    char text[ATTRIBUTE_SIZE];
    const char *name = folder + strlen(RDMA_FOLDER);
    char *device = xstrndup(name, strcspn(name, "/"));
    long port = strtol(strrchr(folder, '/') + 1, NULL, 10);
    if (is_selected(selection, device, port)) {
        const char *state = attribute_read(text, "%s/state", folder);
        state += strspn(state, "0123456789: ");
        if (streq(state, "ACTIVE"))
            *ARRAY_PUSH(counts->rates, counts->up) =
                strtod(attribute_read(text, "%s/rate", folder), NULL);
        else
            buf_printf(&counts->down, "%s%s:%ld is %s", counts->down.length ? ", " : "", device,
                       port, *state ? state : "unreadable");
    }
    free(device);
}

static int faster_first(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

static void describe_rates(struct port_counts *counts, cJSON *row)
{
    struct buf text = {0};
    double total = 0;
    if (counts->up)
        qsort(counts->rates, counts->up, sizeof *counts->rates, faster_first);
    for (size_t first = 0, end = 0; first < counts->up; first = end) {
        while (end < counts->up && counts->rates[end] >= counts->rates[first])
            total += counts->rates[end++];
        buf_printf(&text, "%s%zu x %g Gb/s", first ? ", " : "", end - first, counts->rates[first]);
    }
    json_add_text(row, "rdma_rates", text.length ? text.data : "none");
    json_add_number(row, "rdma_total", total);
    buf_free(&text);
}

void rdma_describe(const cJSON *settings, cJSON *row)
{
    glob_t ports = {0};
    struct port_counts counts = {0};
    glob(RDMA_FOLDER "*/ports/*", 0, NULL, &ports);
    json_add_integer(row, "rdma_ports", (int64_t)ports.gl_pathc);
    if (strtol(json_text(settings, "NCCL_IB_DISABLE", "0"), NULL, 0) == 0) {
        for (size_t i = 0; i < ports.gl_pathc; i++)
            count_port(ports.gl_pathv[i], json_text(settings, "NCCL_IB_HCA", ""), &counts);
        json_add_integer(row, "rdma_up", (int64_t)counts.up);
        describe_rates(&counts, row);
        json_add_text(row, "rdma_down", buf_text(&counts.down));
    }
    free(counts.rates);
    buf_free(&counts.down);
    globfree(&ports);
}

int rdma_count_up(void)
{
    cJSON *row = json_object();
    rdma_describe(NULL, row);
    int up = json_int(row, "rdma_up", 0);
    cJSON_Delete(row);
    return up;
}
