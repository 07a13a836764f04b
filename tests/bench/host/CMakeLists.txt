add_executable(bench_host costs.c)
