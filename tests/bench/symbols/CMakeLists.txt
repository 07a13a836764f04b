add_executable(bench_stacks stacks.c)
target_link_libraries(bench_stacks pta_decode)

add_executable(bench_names names.c)
target_link_libraries(bench_names pta_decode)
