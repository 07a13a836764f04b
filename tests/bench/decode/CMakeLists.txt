add_executable(bench_decode sides.c)
target_link_libraries(bench_decode pta_decode)
