executable('infer', 'infer.c', dependencies: ampc_dep)
executable('sine', 'sine.c', dependencies: [ampc_dep, cc.find_library('m')])

microhttpd = dependency('libmicrohttpd', version: '>=0.9.74', required: false)
if microhttpd.found()
  executable(
    'ampc-service',
    'service/api.c',
    'service/clients.c',
    'service/inputs.c',
    'service/service.c',
    dependencies: [ampc_dep, jansson, microhttpd, dependency('threads')],
  )
endif
