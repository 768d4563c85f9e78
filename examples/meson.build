executable('infer', 'infer.c', dependencies: ampc_dep)

microhttpd = dependency('libmicrohttpd', version: '>=0.9.74', required: false)
if microhttpd.found()
  executable(
    'ampc-service',
    'service/api.c',
    'service/service.c',
    dependencies: [ampc_dep, jansson, microhttpd, dependency('threads')],
  )
endif
