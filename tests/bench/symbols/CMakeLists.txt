add_executable(bench_stacks stacks.c)
target_link_libraries(bench_stacks pta_decode)
