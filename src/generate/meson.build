sources += files('feed.c', 'generation.c', 'pairs.c', 'sample.c', 'state.c')
