#include "daemon/strategy/long_tables.h"

#include <stdlib.h>

#include "daemon/rules/rule.h"
#include "proto/util/map.h"

/* From a table's name to its number of figures. */
static struct map measure_tables(const cJSON *figures)
{
    struct map sizes = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures) {
        const char *table = json_text(figure, "table", "");
        ++*(size_t *)map_ensure_text(&sizes, table, sizeof(size_t));
    }
    return sizes;
}

static bool is_long(const struct map *sizes, const cJSON *figure)
{
    const size_t *size = map_get_text(sizes, json_text(figure, "table", ""));
    return size && *size > RULE_LIVE_FIGURES;
}

static void add_packed(cJSON *figures, struct buf *text)
{
    if (text->length)
        json_add_printed(figures, NULL, text->data);
    buf_free(text);
}

void long_tables_pack(struct step_result *step, const struct probe_spec *probe)
{
    if (cJSON_GetArraySize(step->figures) <= RULE_LIVE_FIGURES)
        return;
    struct map sizes = measure_tables(step->figures);
    for (const struct table_spec *table = probe->tables; table && table->name; table++)
        if (table_is_compared(table))
            free(map_remove_text(&sizes, table->name));

    cJSON *packed = json_array();
    struct buf text = {0};
    for (cJSON *figure; (figure = cJSON_DetachItemFromArray(step->figures, 0));) {
        if (is_long(&sizes, figure)) {
            buf_puts(&text, text.length ? "," : "");
            json_print(&text, figure);
            cJSON_Delete(figure);
        } else {
            add_packed(packed, &text);
            json_add(packed, NULL, figure);
        }
    }
    add_packed(packed, &text);
    cJSON_Delete(step->figures);
    step->figures = packed;
    map_clear(&sizes, free);
}

void long_tables_drop(cJSON *figures)
{
    struct map sizes = measure_tables(figures);
    for (cJSON *figure = cJSON_GetArrayItem(figures, 0), *next; figure; figure = next) {
        next = figure->next;
        if (cJSON_IsRaw(figure) || is_long(&sizes, figure))
            cJSON_Delete(cJSON_DetachItemViaPointer(figures, figure));
    }
    map_clear(&sizes, free);
}
