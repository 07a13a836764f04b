enable_language(CXX)

add_executable(host_cases cases.c life.c descriptors.c signals.c privileges.c seccomp.c linking.c
               attach.c ${PROJECT_SOURCE_DIR}/agent/stub/calls.c)
target_link_libraries(host_cases pta_settings Threads::Threads)
set_target_properties(host_cases PROPERTIES ENABLE_EXPORTS ON BUILD_RPATH $ORIGIN)

add_library(host_forking_plugin MODULE forking_plugin.c)
add_library(host_throwing_plugin MODULE throwing_plugin.cpp)
target_compile_options(host_throwing_plugin PRIVATE -std=c++17)
add_dependencies(host_cases host_forking_plugin host_throwing_plugin)

add_executable(host_throwing throwing.cpp)
target_compile_options(host_throwing PRIVATE -std=c++17)
target_link_libraries(host_throwing Threads::Threads)

add_executable(host_asan asan.c)
target_compile_options(host_asan PRIVATE -fsanitize=address)
target_link_options(host_asan PRIVATE -fsanitize=address)

add_executable(host_own_malloc own_malloc.c)
target_compile_options(host_own_malloc PRIVATE -fno-builtin)
