proto_sources += files('board.c')
