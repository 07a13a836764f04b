if(NOT TARGET ptmodel)
  return()
endif()

add_executable(model_workload workload_main.c workload.c)
target_link_libraries(model_workload Threads::Threads)

# A client of perf_event_open, as cmocka tests that run under ptmodel.
add_executable(model_client client.c perf.c judge.c workload.c check_calls.c check_counters.c
               check_rings.c check_samples.c check_streams.c)
target_link_libraries(model_client ${IPT_LIBRARY} PkgConfig::CMOCKA Threads::Threads)

add_executable(model_agent_ring client.c workload.c agent_ring.c)
target_link_libraries(model_agent_ring pta_agent PkgConfig::CMOCKA Threads::Threads)

# At fixed addresses and without tail calls, so that the truth is easy to name.
add_executable(model_live live.c)
target_compile_options(model_live PRIVATE -fno-optimize-sibling-calls)
target_link_options(model_live PRIVATE -no-pie)
target_link_libraries(model_live Threads::Threads)
foreach(name first second)
  add_library(model_${name} MODULE plugin.c)
  target_compile_definitions(model_${name} PRIVATE ENTRY=work_${name} INNER=work_${name}_inner)
  target_compile_options(model_${name} PRIVATE -fno-optimize-sibling-calls)
  target_link_options(model_${name} PRIVATE -Wl,-Bsymbolic)
endforeach()
