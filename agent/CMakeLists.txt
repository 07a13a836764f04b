file(GLOB settings_sources CONFIGURE_DEPENDS settings/*.c family/birth.c family/process.c)
add_library(pta_settings STATIC ${settings_sources})
target_link_libraries(pta_settings PUBLIC pta_base)

# Everything that the core, the command and the unit tests may share.
file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/agent/(settings|stub|runtime|cli)/[^/]*$")
list(REMOVE_ITEM sources ${settings_sources})
add_library(pta_agent STATIC ${sources})
target_link_libraries(pta_agent PUBLIC pta_settings pta_exporters)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(ptagent ${cli_sources})
target_link_libraries(ptagent pta_agent)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(ptagent PRIVATE PTAGENT_BIN_TO_LIB="${bin_to_lib}")
