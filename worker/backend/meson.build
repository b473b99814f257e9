worker_sources += files(
)
