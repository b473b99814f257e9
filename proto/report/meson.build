proto_sources += embed.process('page.css')
proto_sources += files(
  'compare.c',
  'describe.c',
  'grid.c',
  'html.c',
  'html_chart.c',
  'html_heatmap.c',
  'html_plot.c',
  'html_shades.c',
  'html_tiers.c',
  'html_timeline.c',
  'metrics.c',
  'omissions.c',
  'overview.c',
  'page.c',
  'rehearsal.c',
  'switch_layout.c',
)
