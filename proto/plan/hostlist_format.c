/* Folds names on their last run of digits, in the form that pdsh and Slurm both read back. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"

enum {
    LONGEST_NUMBER = 9,
    MOST_MENTIONED = 4096,
};

/* prefix + number + suffix; a name with no number to fold has a width of 0. */
struct split_name {
    const char *name;
    int prefix_length, width;
    long number;
};

static const char *suffix(const struct split_name *split)
{
    return split->name + split->prefix_length + split->width;
}

static struct split_name split_at_number(const char *name)
{
    int end = (int)strlen(name);
    while (end > 0 && !isdigit((unsigned char)name[end - 1]))
        end--;
    int start = end;
    while (start > 0 && isdigit((unsigned char)name[start - 1]))
        start--;
    if (start == end || end - start > LONGEST_NUMBER || strchr(name, ':'))
        return (struct split_name){.name = name};
    return (struct split_name){name, start, end - start, strtol(name + start, NULL, 10)};
}

static bool same_family(const struct split_name *a, const struct split_name *b)
{
    return a->width && b->width && a->prefix_length == b->prefix_length &&
           !strncmp(a->name, b->name, (size_t)a->prefix_length) && streq(suffix(a), suffix(b));
}

/* Whether `next` is what a range from `first` would spell after `previous`. */
static bool continues(const struct split_name *first, const struct split_name *previous,
                      const struct split_name *next)
{
    return next->number == previous->number + 1 &&
           next->width == snprintf(NULL, 0, "%0*ld", first->width, next->number);
}

static void format_family(struct buf *out, const struct split_name *family, size_t count)
{
    buf_printf(out, "%.*s[", family->prefix_length, family->name);
    for (size_t first = 0, last; first < count; first = last + 1) {
        last = first;
        while (last + 1 < count && continues(&family[first], &family[last], &family[last + 1]))
            last++;
        buf_printf(out, "%s%0*ld", first ? "," : "", family[first].width, family[first].number);
        if (last > first)
            buf_printf(out, "-%0*ld", family[last].width, family[last].number);
    }
    buf_printf(out, "]%s", suffix(family));
}

static int by_name(const void *a, const void *b)
{
    const struct split_name *x = a, *y = b;
    return text_compare_natural(x->name, y->name);
}

/* A result's lists are sorted already, and each is folded several times. */
static bool is_sorted(const struct split_name *splits, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (by_name(&splits[i - 1], &splits[i]) > 0)
            return false;
    return true;
}

void hostlist_format(struct buf *out, const struct strings *names)
{
    size_t count = names->count;
    struct split_name *splits = xcalloc(count, sizeof *splits);
    for (size_t i = 0; i < count; i++)
        splits[i] = split_at_number(names->at[i]);
    if (!is_sorted(splits, count))
        qsort(splits, count, sizeof *splits, by_name);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (distinct == 0 || !streq(splits[i].name, splits[distinct - 1].name))
            splits[distinct++] = splits[i];

    for (size_t first = 0, size; first < distinct; first += size) {
        size = 1;
        while (first + size < distinct && same_family(&splits[first], &splits[first + size]))
            size++;
        if (first > 0)
            buf_puts(out, ",");
        if (size > 1)
            format_family(out, &splits[first], size);
        else
            buf_puts(out, splits[first].name);
    }
    free(splits);
}

void hostlist_mention(struct buf *out, const struct strings *names)
{
    size_t mentioned = MIN_OF(names->count, (size_t)MOST_MENTIONED);
    hostlist_format(out, &(const struct strings){names->at, mentioned});
    if (mentioned < names->count)
        buf_printf(out, " and %zu more", names->count - mentioned);
}

void hostlist_to_json(cJSON *object, const char *key, const struct strings *names)
{
    struct buf text = {0};
    hostlist_format(&text, names);
    json_add_text(object, key, buf_text(&text));
    buf_free(&text);
}
