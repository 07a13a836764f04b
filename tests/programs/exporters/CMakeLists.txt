set(fixture ${PROJECT_SOURCE_DIR}/tests/unit/exporters)
add_executable(synthetic_server synthetic_server.c ${fixture}/synthetic.c
               ${fixture}/synthetic_agent.c)
target_link_libraries(synthetic_server pta_exporters)
