sources += files('contents.c', 'entry.c', 'json.c', 'model.c', 'options.c', 'report.c')
