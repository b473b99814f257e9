/* An input is what a launcher prints before and after a line NAME=VALUE, with a form feed between
 * them. Whatever stands around that line, its value must not come through. The value is too plain
 * to be struck for its look. */
#include "proto/util/mask.h"
#include "tests/fuzz/fuzz.h"

#define PLANTED "zqxjkv"

static void check_output(const char *before, const char *after)
{
    struct mask mask = {.key = "key"};
    struct buf text = {0}, out = {0};
    buf_printf(&text, "%s\nNAME=" PLANTED "\n%s", before, after);
    mask_output(&mask, text.data, text.length, &out);
    require(!strstr(buf_text(&out), PLANTED), "the value is hidden");
    buf_free(&text);
    buf_free(&out);
    mask_free(&mask);
}

static void mask_in_other_ways(const uint8_t *data, size_t size, char *text)
{
    struct mask mask = {.key = "key"};
    struct buf out = {0};
    mask_output(&mask, (const char *)data, size, &out);
    mask_command(&mask, "pgctl", (char *[]){text, "--launcher", text, NULL}, &out);
    mask_value(&mask, "PATH", text, &out);
    mask_recorded_command(text, &out);
    mask_message(text, &out);
    buf_free(&out);
    mask_free(&mask);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = xstrndup((const char *)data, size), *after = text;
    mask_in_other_ways(data, size, text);
    if (!strstr(text, PLANTED)) {
        const char *before = strsep(&after, "\f");
        check_output(before, after ? after : "");
    }
    free(text);
    return 0;
}
