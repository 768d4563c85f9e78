executable('stress', 'stress.c', dependencies: [ampc_dep, dependency('threads')])
