proto_sources += files('board.c', 'job_name.c', 'profile.c', 'reader.c', 'slots.c')
