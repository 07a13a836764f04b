pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

# The assembler embeds the page.
file(GLOB page_files CONFIGURE_DEPENDS page/*.html page/*.css page/*.js)
set_source_files_properties(page/assets.S PROPERTIES
  OBJECT_DEPENDS "${page_files}" COMPILE_OPTIONS "-Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/page")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pta_exporters STATIC ${sources} page/assets.S)
target_link_libraries(pta_exporters PUBLIC pta_decode PkgConfig::MICROHTTPD ${UNISTRING_LIBRARY})
