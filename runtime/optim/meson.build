sources += files('fingerprint.c', 'optimizer.c', 'overflow.c', 'rows.c', 'scaler.c', 'vectors.c')
