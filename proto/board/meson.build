proto_sources += files('board.c', 'profile.c', 'reader.c', 'slots.c')
