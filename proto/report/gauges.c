#include "proto/report/gauges.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/util/text.h"

struct metric_family {
    char *help;
    struct map series; /* from the labels' text to a double */
};

void gauge_append_name(struct buf *out, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        buf_printf(out, "%c", isalnum((unsigned char)name[i]) ? name[i] : '_');
}

void gauge_append_label(struct buf *labels, const char *name, const char *value)
{
    struct buf shown = {0};
    text_append_printable(&shown, value, strlen(value));
    buf_puts(labels, labels->length ? "," : "");
    gauge_append_name(labels, name, strlen(name));
    buf_puts(labels, "=\"");
    for (size_t i = 0; i < shown.length; i++)
        buf_printf(labels, "%s%c", strchr("\\\"", shown.data[i]) ? "\\" : "", shown.data[i]);
    buf_puts(labels, "\"");
    buf_free(&shown);
}

double *gauge_with_labels(struct map *families, const char *name, const char *help,
                          const char *labels)
{
    struct metric_family *family = map_get_text(families, name);
    if (!family) {
        family = xcalloc(1, sizeof *family);
        family->help = xstrdup(help);
        map_put_text(families, name, family);
    }
    return map_ensure_text(&family->series, labels, sizeof(double));
}

double *gauge(struct map *families, const char *name, const char *help, const struct label *labels)
{
    struct buf text = {0};
    for (; labels && labels->name; labels++)
        gauge_append_label(&text, labels->name, labels->value);
    double *value = gauge_with_labels(families, name, help, buf_text(&text));
    buf_free(&text);
    return value;
}

static void print_family(struct buf *out, const char *name, struct metric_family *family)
{
    buf_printf(out, "# HELP pgstore_%s %s\n# TYPE pgstore_%s gauge\n", name, family->help, name);
    MAP_FOREACH(entry, &family->series) {
        const char *labels = map_key(entry, NULL);
        buf_printf(out, "pgstore_%s%s%s%s %.15g\n", name, *labels ? "{" : "", labels,
                   *labels ? "}" : "", *(double *)map_value(entry));
    }
}

static void free_family(void *arg)
{
    struct metric_family *family = arg;
    map_clear(&family->series, free);
    free(family->help);
    free(family);
}

void gauges_finish(struct buf *out, struct map *families)
{
    MAP_FOREACH(entry, families)
        print_family(out, map_key(entry, NULL), map_value(entry));
    map_clear(families, free_family);
}
