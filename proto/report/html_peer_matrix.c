/* For each host, how fast each GPU reads from each other. A GPU with a bad link is a cross. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/omissions.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"

enum {
    MOST_HOSTS = 16,
    MOST_SOUND_HOSTS_OPEN = 3,
    MOST_RANKS = 32, /* of a host */
    LARGEST_CELL = 33,
    SIDE = 8 * LARGEST_CELL,
    SMALLEST_CELL = 14,
    MARGIN = 38,
};

struct peer_matrix {
    const char *host;
    int ranks[MOST_RANKS];
    size_t count;
    bool faulty;
    const cJSON *reads[MOST_RANKS][MOST_RANKS]; /* by reader, and then by peer */
};

/* Gives a new rank the next place; MOST_RANKS if there is none. */
static size_t place_of(struct peer_matrix *matrix, int rank)
{
    size_t at = 0;
    while (at < matrix->count && matrix->ranks[at] != rank)
        at++;
    if (at == matrix->count && at < MOST_RANKS)
        matrix->ranks[matrix->count++] = rank;
    return at;
}

/* False if there is no room for it. */
static bool add_read(struct map *matrices, const cJSON *figure)
{
    const char *host = json_text(figure, "host", "?");
    struct peer_matrix *matrix = map_get_text(matrices, host);
    if (!matrix) {
        if (map_count(matrices) == MOST_HOSTS)
            return false;
        matrix = xcalloc(1, sizeof *matrix);
        matrix->host = host;
        map_put_text(matrices, host, matrix);
    }
    size_t reader = place_of(matrix, json_int(figure, "rank", -1));
    size_t peer = place_of(matrix, json_int(figure, "peer", -1));
    if (reader == MOST_RANKS || peer == MOST_RANKS)
        return false;
    matrix->reads[reader][peer] = figure;
    struct gpu_figure read = gpu_figure_from_json(figure);
    matrix->faulty |= gpu_figure_is_faulty(&read);
    return true;
}

/* Ranks have their places in order of arrival, and are drawn in order of number. */
static size_t offset_of(const struct peer_matrix *matrix, size_t place, size_t pitch)
{
    size_t before = 0;
    for (size_t i = 0; i < matrix->count; i++)
        before += matrix->ranks[i] < matrix->ranks[place];
    return MARGIN + before * pitch;
}

static void draw_read(struct buf *out, const cJSON *figure, size_t x, size_t y, size_t pitch)
{
    struct gpu_figure read = gpu_figure_from_json(figure);
    size_t paint = html_gpu_paint(&read);
    buf_printf(out, "<rect class=%s x=%zu y=%zu width=%zu height=%zu>", html_gpu_paints[paint], x,
               y, pitch - 1, pitch - 1);
    html_gpu_title(out, &read);
    buf_puts(out, "</rect>");
    double speed = json_number(figure, "speed", 0);
    if (pitch == LARGEST_CELL && speed > 0 && speed < 1e4)
        buf_printf(out, "<text class='cell on%zu' x=%zu y=%zu>%.*f</text>", paint, x + pitch / 2,
                   y + pitch / 2 + 4, (speed < 100) + (speed < 10), speed);
    buf_puts(out, "\n");
}

static void draw_matrix(struct buf *out, const struct peer_matrix *matrix)
{
    size_t pitch = MAX_OF(MIN_OF(SIDE / matrix->count, LARGEST_CELL), SMALLEST_CELL);
    size_t side = MARGIN + matrix->count * pitch;
    buf_puts(out, "<div><p>");
    html_text(out, matrix->host);
    buf_printf(out, "</p><svg width=%zu viewBox='0 0 %zu %zu' role=img aria-label='Peer matrix'>\n",
               side, side, side);
    for (size_t reader = 0; reader < matrix->count; reader++) {
        size_t at = offset_of(matrix, reader, pitch), middle = at + pitch / 2 + 4;
        int rank = matrix->ranks[reader];
        buf_printf(out, "<text x=%d y=%zu text-anchor=end>%d</text>", MARGIN - 4, middle, rank);
        if (pitch == LARGEST_CELL && rank < 10000)
            buf_printf(out, "<text x=%zu y=%d text-anchor=middle>", at + pitch / 2, MARGIN - 5);
        else
            buf_printf(out, "<text transform='translate(%zu %d) rotate(-90)'>", middle, MARGIN - 4);
        buf_printf(out, "%d</text>\n", rank);
        html_diagonal_cell(out, (double)at, (double)pitch - 1);
        for (size_t peer = 0; peer < matrix->count; peer++)
            if (matrix->reads[reader][peer])
                draw_read(out, matrix->reads[reader][peer], offset_of(matrix, peer, pitch), at,
                          pitch);
    }
    buf_puts(out, "</svg></div>\n");
}

void html_peer_matrices(struct buf *out, const struct step_result *step)
{
    struct map matrices = {0};
    size_t undrawn = 0;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        if (figure_is_of(figure, "peer_bandwidth"))
            undrawn += !add_read(&matrices, figure);
    if (map_count(&matrices) == 0)
        return;
    buf_puts(out, "<figure class=matrices><figcaption>Between a host's GPUs <small>GB/s; the rank "
                  "of a row reads from that of a column</small></figcaption>\n<div class=beside>");
    struct buf folded = {0};
    size_t drawn = 0;
    MAP_FOREACH(entry, &matrices) {
        const struct peer_matrix *matrix = map_value(entry);
        draw_matrix(drawn++ < MOST_SOUND_HOSTS_OPEN || matrix->faulty ? out : &folded, matrix);
    }
    buf_puts(out, "</div>\n");
    if (folded.length > 0)
        buf_printf(out,
                   "<details><summary>More hosts</summary><div class=beside>%s</div></details>\n",
                   buf_text(&folded));
    buf_free(&folded);
    if (undrawn > 0)
        buf_printf(out, "<p class=note>And %zu more pairs, in the run's files.</p>\n", undrawn);
    html_note(out, omissions_of_table(step, "peer_bandwidth"));
    buf_puts(out, "</figure>\n");
    map_clear(&matrices, free);
}
