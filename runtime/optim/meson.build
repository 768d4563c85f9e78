sources += files('fingerprint.c', 'optimizer.c', 'overflow.c', 'scaler.c', 'vectors.c')
