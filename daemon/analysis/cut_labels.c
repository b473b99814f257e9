/* Pairs that cross the cut have one mean deficit, pairs outside it a smaller one, and pairs inside
 * next to none. Each host in turn takes the label that best fits its own timings, and the means
 * are taken again, until nothing changes (Besag's iterated conditional modes). Errors count on one
 * side only: anything else may slow a crossing pair further, and two outsiders may share a leaf.
 * Noise alone lets some hosts fit better inside, so each pays for the odds against being there.
 *
 * That finds only the nearest optimum, so it is started twice: from the hosts that are slowest on
 * average, which suits a small side, and from the largest set that fast pairs connect, which suits
 * two halves. */
#include "daemon/analysis/cut_labels.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/disjoint_sets.h"
#include "proto/util/stats.h"

/* The most that is expected of a pair inside. */
static const double INSIDE_DEFICIT = 0.15;
/* However well the means fit, the errors are taken to be this share of the gap between them. */
static const double LEAST_ERROR = 0.2;

enum {
    MAX_SWEEPS = 8
};

/* Each host's edges are `edges[order[first[host]]]` up to the next host's. */
struct cut_graph {
    const struct cut_edge *edges;
    size_t count;
    int hosts;
    size_t *first, *order;
    int *component; /* by host: one of those that edges connect it with */
};

static void index_edges(struct cut_graph *graph)
{
    graph->first = xcalloc((size_t)graph->hosts + 1, sizeof *graph->first);
    graph->order = xcalloc(2 * graph->count, sizeof *graph->order);
    for (size_t i = 0; i < graph->count; i++) {
        graph->first[graph->edges[i].a]++;
        graph->first[graph->edges[i].b]++;
    }
    for (int host = 1; host <= graph->hosts; host++)
        graph->first[host] += graph->first[host - 1];
    for (size_t i = 0; i < graph->count; i++) {
        graph->order[--graph->first[graph->edges[i].a]] = i;
        graph->order[--graph->first[graph->edges[i].b]] = i;
    }
}

static void find_components(struct cut_graph *graph)
{
    int *parents = graph->component = disjoint_sets_create(graph->hosts);
    for (const struct cut_edge *edge = graph->edges; edge < graph->edges + graph->count; edge++)
        parents[disjoint_sets_root(parents, edge->a)] = disjoint_sets_root(parents, edge->b);
    for (int host = 0; host < graph->hosts; host++)
        parents[host] = disjoint_sets_root(parents, host);
}

static double excess_squared(double value, double limit)
{
    return value > limit ? (value - limit) * (value - limit) : 0;
}

static double edge_cost(const struct cut_labels *cut, const struct cut_edge *edge)
{
    char a = cut->labels[edge->a], b = cut->labels[edge->b];
    if (a == CUT_SLOW || b == CUT_SLOW)
        return excess_squared(cut->across / 2, edge->deficit) * 4;
    if (a != b)
        return edge->typical ? excess_squared(cut->across, edge->deficit) : 0;
    return excess_squared(edge->deficit,
                          a == CUT_INSIDE ? fmin(cut->beside, INSIDE_DEFICIT) : cut->beside);
}

static double host_cost(const struct cut_graph *graph, struct cut_labels *cut, int host,
                        enum cut_label label)
{
    char before = cut->labels[host];
    double cost = 0;
    bool tried = false;
    cut->labels[host] = (char)label;
    for (size_t i = graph->first[host]; i < graph->first[host + 1]; i++) {
        const struct cut_edge *edge = &graph->edges[graph->order[i]];
        cost += edge_cost(cut, edge);
        tried |= edge->among;
    }
    cut->labels[host] = before;
    /* Being slow with everyone explains too much to be believed untried. */
    return label != CUT_SLOW ? cost : tried ? cost + cut->across * cut->across / 8 : INFINITY;
}

/* Returns the variance that is left. */
static double take_means(const struct cut_graph *graph, struct cut_labels *cut)
{
    double sums[2] = {0}, counts[2] = {0}, squares = 0;
    for (const struct cut_edge *edge = graph->edges; edge < graph->edges + graph->count; edge++) {
        int crosses = cut->labels[edge->a] + cut->labels[edge->b];
        if (!edge->typical || crosses > 1)
            continue;
        sums[crosses] += edge->deficit;
        squares += edge->deficit * edge->deficit;
        counts[crosses]++;
    }
    cut->beside = counts[0] > 0 ? sums[0] / counts[0] : 0;
    cut->across = counts[1] > 0 ? sums[1] / counts[1] : cut->beside;
    return (squares - cut->beside * sums[0] - cut->across * sums[1]) /
           fmax(counts[0] + counts[1], 1);
}

static int count_label(const struct cut_graph *graph, const struct cut_labels *cut, char label)
{
    int count = 0;
    for (int host = 0; host < graph->hosts; host++)
        count += cut->labels[host] == label && graph->first[host] < graph->first[host + 1];
    return count;
}

/* In squared errors. */
static double price_of_inside(const struct cut_graph *graph, const struct cut_labels *cut,
                              double variance)
{
    double odds = (double)count_label(graph, cut, CUT_OUTSIDE) /
                  MAX_OF(count_label(graph, cut, CUT_INSIDE), 1);
    return 2 * variance * log(fmax(odds, 1));
}

static bool relabel(const struct cut_graph *graph, struct cut_labels *cut, double variance)
{
    bool changed = false;
    double price = price_of_inside(graph, cut, variance);
    variance = fmax(variance, pow(LEAST_ERROR * (cut->across - cut->beside), 2));
    for (int host = 0; host < graph->hosts; host++) {
        double outside = host_cost(graph, cut, host, CUT_OUTSIDE),
               inside = host_cost(graph, cut, host, CUT_INSIDE) + price,
               slow = host_cost(graph, cut, host, CUT_SLOW);
        char label = slow < fmin(inside, outside) ? CUT_SLOW
                     : inside < outside           ? CUT_INSIDE
                                                  : CUT_OUTSIDE;
        changed |= label != cut->labels[host];
        cut->labels[host] = label;
        cut->margins[host] = label == CUT_SLOW || graph->first[host] == graph->first[host + 1]
                                 ? INFINITY
                                 : fabs(inside - outside) / (2 * variance);
    }
    return changed;
}

/* In each component by itself. Hosts of different models have no edges between them, and a whole
 * model would otherwise fit inside, beside one slow host of another. */
static void make_inside_the_smaller(const struct cut_graph *graph, struct cut_labels *cut)
{
    int *surplus = xcalloc((size_t)graph->hosts, sizeof *surplus);
    for (int host = 0; host < graph->hosts; host++)
        if (graph->first[host] < graph->first[host + 1])
            surplus[graph->component[host]] +=
                (cut->labels[host] == CUT_INSIDE) - (cut->labels[host] == CUT_OUTSIDE);
    for (int host = 0; host < graph->hosts; host++)
        if (cut->labels[host] != CUT_SLOW && surplus[graph->component[host]] > 0)
            cut->labels[host] = cut->labels[host] == CUT_INSIDE ? CUT_OUTSIDE : CUT_INSIDE;
    free(surplus);
}

static int count_facing(const struct cut_graph *graph, const struct cut_labels *cut)
{
    int count = 0;
    for (int host = 0; host < graph->hosts; host++) {
        bool faces = false;
        for (size_t i = graph->first[host]; i < graph->first[host + 1]; i++) {
            const struct cut_edge *edge = &graph->edges[graph->order[i]];
            faces |= cut->labels[edge->a + edge->b - host] == CUT_INSIDE;
        }
        count += faces && cut->labels[host] == CUT_OUTSIDE;
    }
    return count;
}

/* Takes the labels over. */
static struct cut_labels improve(const struct cut_graph *graph, char *labels)
{
    struct cut_labels cut = {labels, xcalloc((size_t)graph->hosts, sizeof *cut.margins)};
    for (int sweep = 0; sweep < MAX_SWEEPS; sweep++) {
        make_inside_the_smaller(graph, &cut);
        double variance = take_means(graph, &cut);
        if (cut.across <= cut.beside || !relabel(graph, &cut, variance))
            break;
    }
    make_inside_the_smaller(graph, &cut);
    struct cut_labels undivided = {xcalloc((size_t)graph->hosts, 1)};
    double variance = take_means(graph, &cut);
    cut.inside = count_label(graph, &cut, CUT_INSIDE);
    cut.facing = count_facing(graph, &cut);
    /* Naming so many hosts takes this much information, which noise could have supplied. */
    double naming = cut.inside * (price_of_inside(graph, &cut, variance) + 2 * variance);
    cut.gain = (take_means(graph, &undivided) - variance) * (double)graph->count - naming;
    cut.gain = cut.across > cut.beside ? cut.gain : 0;
    free(undivided.labels);
    return cut;
}

static char *guess_from_means(const struct cut_graph *graph)
{
    char *labels = xcalloc((size_t)graph->hosts, 1);
    double *means = xcalloc((size_t)graph->hosts, sizeof *means);
    struct samples all = {0};
    for (int host = 0; host < graph->hosts; host++) {
        double sum = 0, count = 0;
        for (size_t i = graph->first[host]; i < graph->first[host + 1]; i++) {
            const struct cut_edge *edge = &graph->edges[graph->order[i]];
            sum += edge->typical ? edge->deficit : 0;
            count += edge->typical;
        }
        means[host] = count > 0 ? sum / count : NAN;
        samples_add(&all, means[host]);
    }
    double typical = samples_median(&all);
    double worst = all.count > 1 ? all.at[all.count - 2] : NAN; /* the very worst may be one host */
    for (int host = 0; host < graph->hosts; host++)
        labels[host] = (char)(means[host] > typical + 0.6 * (worst - typical));
    samples_free(&all);
    free(means);
    return labels;
}

static char *guess_from_fast_pairs(const struct cut_graph *graph)
{
    int *parents = disjoint_sets_create(graph->hosts);
    int *sizes = xcalloc((size_t)graph->hosts, sizeof *sizes);
    struct samples deficits = {0};
    for (size_t i = 0; i < graph->count; i++)
        samples_add(&deficits, graph->edges[i].deficit);
    double fast = samples_quantile(&deficits, 0.85) / 2;
    for (const struct cut_edge *edge = graph->edges; edge < graph->edges + graph->count; edge++)
        if (edge->deficit < fast)
            parents[disjoint_sets_root(parents, edge->a)] = disjoint_sets_root(parents, edge->b);
    int largest = 0;
    for (int host = 0; host < graph->hosts; host++) {
        int root = disjoint_sets_root(parents, host);
        largest = ++sizes[root] > sizes[largest] ? root : largest;
    }
    char *labels = xcalloc((size_t)graph->hosts, 1);
    for (int host = 0; host < graph->hosts; host++)
        labels[host] = (char)(disjoint_sets_root(parents, host) == largest);
    samples_free(&deficits);
    free(sizes);
    free(parents);
    return labels;
}

static void keep_better(struct cut_labels *best, struct cut_labels other)
{
    if (other.gain > best->gain) {
        cut_labels_free(best);
        *best = other;
    } else {
        cut_labels_free(&other);
    }
}

struct cut_labels cut_labels_find(const struct cut_edge *edges, size_t count, int hosts,
                                  const char *start)
{
    struct cut_graph graph = {edges, count, hosts};
    index_edges(&graph);
    find_components(&graph);
    struct cut_labels best =
        improve(&graph, start ? memcpy(xcalloc((size_t)hosts, 1), start, (size_t)hosts)
                              : guess_from_means(&graph));
    if (!start)
        keep_better(&best, improve(&graph, guess_from_fast_pairs(&graph)));
    free(graph.first);
    free(graph.order);
    free(graph.component);
    return best;
}

void cut_labels_free(struct cut_labels *labels)
{
    free(labels->labels);
    free(labels->margins);
    *labels = (struct cut_labels){0};
}
