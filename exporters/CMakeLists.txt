pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC protoc REQUIRED)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

# The assembler embeds the page.
file(GLOB page_files CONFIGURE_DEPENDS page/*.html page/*.css page/*.js)
set_source_files_properties(page/assets.S PROPERTIES
  OBJECT_DEPENDS "${page_files}" COMPILE_OPTIONS "-Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/page")

set(generated ${CMAKE_CURRENT_BINARY_DIR}/proto)
file(MAKE_DIRECTORY ${generated})
foreach(name pprof perfetto)
  add_custom_command(OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC} --c_out=${generated} ${name}.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/proto
    DEPENDS proto/${name}.proto)
  list(APPEND messages ${generated}/${name}.pb-c.c)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pta_exporters STATIC ${sources} ${messages} page/assets.S)
target_include_directories(pta_exporters SYSTEM PUBLIC ${generated})
target_link_libraries(pta_exporters PUBLIC
  pta_decode PkgConfig::MICROHTTPD PkgConfig::PROTOBUF_C ${UNISTRING_LIBRARY})
