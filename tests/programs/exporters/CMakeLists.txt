set(fixture ${PROJECT_SOURCE_DIR}/tests/unit/exporters)
add_library(synthetic STATIC ${fixture}/synthetic.c ${fixture}/synthetic_agent.c)
target_link_libraries(synthetic PUBLIC pta_exporters)

add_executable(synthetic_server synthetic_server.c)
target_link_libraries(synthetic_server synthetic)

foreach(name burst odd_names torrent without_netlink)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} Threads::Threads)
endforeach()
add_library(scarce_memory MODULE scarce_memory.c)
