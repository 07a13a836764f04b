pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pta_exporters INTERFACE)
target_link_libraries(pta_exporters INTERFACE pta_decode PkgConfig::MICROHTTPD)
