add_executable(bench_exporters exporters.c)
target_link_libraries(bench_exporters synthetic)

add_executable(bench_replay replay.c)
target_link_libraries(bench_replay synthetic pta_agent)
