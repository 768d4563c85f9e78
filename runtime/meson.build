subdir('dnnl')
