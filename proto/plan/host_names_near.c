/* Finds near misses without comparing every name with every other.
 *
 * A name's outline is its first label in lower case, without hyphens, underscores and padding:
 * GPU-01.example has the outline gpu1. Names of one outline are near, and a map finds them. So are
 * outlines that differ by one letter. Those have the same digits, so only names that do are
 * compared, and only so many times in all. */
#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/host_names.h"

enum {
    LONGEST_LABEL = 63,
    FEWEST_LETTERS = 3, /* with fewer, every name is one letter from every other */
    MOST_COMPARISONS = 200000,
    MOST_NAMED = 5,
};

struct outline {
    const char *name;
    char text[LONGEST_LABEL + 1], digits[LONGEST_LABEL + 1];
    const struct outline *same_digits; /* the next one that has them */
};

struct near_search {
    struct map by_text, by_digits;
    size_t comparisons;
};

static void draw_outline(const char *name, struct outline *outline)
{
    *outline = (struct outline){.name = name};
    size_t label = MIN_OF(strcspn(name, "."), LONGEST_LABEL), length = 0, digits = 0;
    bool in_number = false;
    for (size_t i = 0; i < label; i++) {
        bool digit = isdigit((unsigned char)name[i]);
        if (name[i] == '0' && !in_number && isdigit((unsigned char)name[i + 1]))
            continue;
        /* Between numbers a hyphen counts: n1-11 is not n11-1. */
        bool parts_numbers = in_number && isdigit((unsigned char)name[i + 1]);
        if (isalnum((unsigned char)name[i]))
            outline->text[length++] = (char)tolower((unsigned char)name[i]);
        else if (parts_numbers)
            outline->text[length++] = '-';
        if (digit || parts_numbers)
            outline->digits[digits++] = digit ? name[i] : '-';
        in_number = digit;
    }
}

static size_t count_letters(const struct outline *outline)
{
    return strlen(outline->text) - strlen(outline->digits);
}

/* One character is added, dropped or changed, or two have changed places. */
static bool is_one_slip_apart(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    if ((*a && streq(a + 1, b)) || (*b && streq(a, b + 1)))
        return true;
    return *a && *b &&
           (streq(a + 1, b + 1) || (a[0] == b[1] && a[1] == b[0] && streq(a + 2, b + 2)));
}

static const char *find_near(struct near_search *search, const char *name)
{
    struct outline own;
    draw_outline(name, &own);
    const struct outline *other = map_get_text(&search->by_text, own.text);
    if (other)
        return other->name;
    for (other = map_get_text(&search->by_digits, own.digits);
         other && search->comparisons++ < MOST_COMPARISONS; other = other->same_digits)
        if (MAX_OF(count_letters(&own), count_letters(other)) >= FEWEST_LETTERS &&
            is_one_slip_apart(own.text, other->text))
            return other->name;
    return NULL;
}

void host_names_near(struct buf *out, const struct strings *missing, const struct strings *others)
{
    if (missing->count == 0 || others->count == 0)
        return;
    struct near_search search = {0};
    struct outline *outlines = xcalloc(others->count, sizeof *outlines);
    for (size_t i = 0; i < others->count; i++) {
        if (host_name_is_address(others->at[i]))
            continue;
        draw_outline(others->at[i], &outlines[i]);
        map_put_text(&search.by_text, outlines[i].text, &outlines[i]);
        outlines[i].same_digits = map_put_text(&search.by_digits, outlines[i].digits, &outlines[i]);
    }
    for (size_t i = 0, named = 0; i < missing->count && named <= MOST_NAMED; i++) {
        const char *name = missing->at[i];
        const char *near = host_name_is_address(name) ? NULL : find_near(&search, name);
        if (near && named++ < MOST_NAMED)
            buf_printf(out, "%s%s for %s", named > 1 ? ", " : "", near, name);
        else if (near)
            buf_puts(out, ", and more");
    }
    map_clear(&search.by_text, NULL);
    map_clear(&search.by_digits, NULL);
    free(outlines);
}
