proto_sources += files(
)
