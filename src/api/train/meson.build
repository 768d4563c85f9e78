sources += files('safetensors.c', 'scaler.c', 'settings.c')
