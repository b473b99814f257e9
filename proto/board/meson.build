board_writer_sources = files('board.c', 'job_name.c', 'profile.c', 'slots.c')
proto_sources += [board_writer_sources, files('reader.c')]
