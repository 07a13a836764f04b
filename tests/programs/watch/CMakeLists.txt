enable_language(CXX)

add_executable(slow_calls slow_calls.c)
target_include_directories(slow_calls PRIVATE ${PROJECT_SOURCE_DIR}/agent/include)
target_link_libraries(slow_calls Threads::Threads)
# Spans must also work in a program that isn't position-independent.
set_target_properties(slow_calls PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_link_options(slow_calls PRIVATE -no-pie)

add_executable(throwing_calls throwing_calls.cpp)
target_include_directories(throwing_calls PRIVATE ${PROJECT_SOURCE_DIR}/agent/include)
add_library(slow_plugin MODULE slow_plugin.c)
