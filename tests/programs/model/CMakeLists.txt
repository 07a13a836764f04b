if(NOT TARGET ptmodel)
  return()
endif()

add_executable(model_workload workload_main.c workload.c)
target_link_libraries(model_workload Threads::Threads)

# A client of perf_event_open, as cmocka tests that run under ptmodel.
add_executable(model_client client.c perf.c judge.c workload.c check_calls.c check_counters.c
               check_rings.c check_samples.c check_streams.c)
target_link_libraries(model_client ${IPT_LIBRARY} PkgConfig::CMOCKA Threads::Threads)
