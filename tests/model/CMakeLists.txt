pkg_check_modules(VALGRIND QUIET valgrind)
if(VALGRIND_FOUND)
  pkg_get_variable(valgrind_load_address valgrind valt_load_address)
  find_file(VALGRIND_PRELOAD vgpreload_core-amd64-linux.so
            HINTS ${VALGRIND_PREFIX}/libexec/valgrind ${VALGRIND_LIBRARY_DIRS})
  find_library(VALGRIND_GCC_SUPPORT gcc-sup-amd64-linux HINTS ${VALGRIND_LIBRARY_DIRS})
endif()
if(NOT VALGRIND_PRELOAD OR NOT VALGRIND_GCC_SUPPORT)
  message(STATUS "ptmodel, the Intel PT device model, is not built: install valgrind for it")
  return()
endif()

set(support ${PROJECT_BINARY_DIR}/ptmodel.d)
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

# A Valgrind tool is a static program without libc, at an address of its own.
file(GLOB tool_sources CONFIGURE_DEPENDS tool/*.c)
add_executable(ptmodel_tool ${tool_sources} profiles.c)
set_target_properties(ptmodel_tool PROPERTIES OUTPUT_NAME ptmodel-amd64-linux
                      RUNTIME_OUTPUT_DIRECTORY ${support})
target_include_directories(ptmodel_tool SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIRS})
target_compile_definitions(ptmodel_tool PRIVATE VGA_amd64=1 VGO_linux=1 VGP_amd64_linux=1
                           VGPV_amd64_linux_vanilla=1)
target_compile_options(ptmodel_tool PRIVATE -O2 -fno-pie -fno-stack-protector -fno-strict-aliasing
                       -U_FORTIFY_SOURCE)
target_link_options(ptmodel_tool PRIVATE -static -no-pie -nostdlib
                    LINKER:-u,_start,-Ttext-segment=${valgrind_load_address}
                    LINKER:--wrap=vgPlain_client_syscall,--wrap=vgPlain_di_notify_mmap)
target_link_libraries(ptmodel_tool PRIVATE ${VALGRIND_LDFLAGS} ${VALGRIND_GCC_SUPPORT})

add_executable(ptmodel_sysfs sysfs.c profiles.c)
set_target_properties(ptmodel_sysfs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(TARGET ptmodel_sysfs POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${support}/sysfs
  COMMAND ptmodel_sysfs ${support}/sysfs
  COMMAND ${CMAKE_COMMAND} -E copy ${VALGRIND_PRELOAD} ${support})

# Static, because it runs again at each exec, with the agent in LD_PRELOAD.
add_executable(ptmodel launcher.c options.c profiles.c)
target_link_options(ptmodel PRIVATE -static)
add_dependencies(ptmodel ptmodel_tool ptmodel_sysfs)
