file(GLOB settings_sources CONFIGURE_DEPENDS settings/*.c family/birth.c family/process.c)
add_library(pta_settings STATIC ${settings_sources})
target_link_libraries(pta_settings PUBLIC pta_base)

# Everything that the core, the command and the unit tests may share.
file(GLOB sources CONFIGURE_DEPENDS */*.c */*.S)
list(FILTER sources EXCLUDE REGEX "/agent/(settings|stub|runtime|cli)/[^/]*$")
list(REMOVE_ITEM sources ${settings_sources})
add_library(pta_agent STATIC ${sources})
target_link_libraries(pta_agent PUBLIC pta_settings pta_exporters)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(ptagent ${cli_sources})
target_link_libraries(ptagent pta_agent)
# The self-test finds its known functions by name, also in a stripped binary.
target_link_options(ptagent PRIVATE LINKER:--export-dynamic-symbol=pta_known_*)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(ptagent PRIVATE PTAGENT_BIN_TO_LIB="${bin_to_lib}")

# The parts of the stub and the runtime that interpose nothing, for the command and the tests.
target_sources(pta_agent PRIVATE stub/calls.c stub/judge.c runtime/heap.c runtime/pages.c)

file(GLOB stub_sources CONFIGURE_DEPENDS stub/*.c)
add_library(stub SHARED ${stub_sources} timer/trap.c)
target_link_libraries(stub PRIVATE pta_settings)
target_link_options(stub PRIVATE LINKER:-z,nodelete,-Bsymbolic)
set_target_properties(stub PROPERTIES OUTPUT_NAME ptagent)

add_library(core SHARED runtime/entry.c runtime/image.c runtime/malloc.c runtime/mappings.c
            runtime/overrides.c)
target_link_libraries(core PRIVATE pta_agent)
# The old kind of search path also serves the libraries' own needs.
target_link_options(core PRIVATE LINKER:--disable-new-dtags,-z,initfirst)
set_target_properties(core PROPERTIES OUTPUT_NAME ptagent-core
                      INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(stub core)

foreach(library_and_folder stub:stub core:runtime)
  string(REPLACE ":" ";" parts ${library_and_folder})
  list(POP_FRONT parts library folder)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map)
  target_link_options(${library} PRIVATE
                      LINKER:--version-script=${exports}
                      LINKER:-z,now,-z,defs,-z,noexecstack,--as-needed,--gc-sections)
  set_target_properties(${library} PROPERTIES LINK_DEPENDS ${exports})
endforeach()
