pkg_check_modules(ELFUTILS REQUIRED IMPORTED_TARGET libelf libdw)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
find_library(IPT_LIBRARY ipt REQUIRED)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)
include(CheckLibraryExists)
check_library_exists(${ZYDIS_LIBRARY} ZydisDecoderDecodeFull "" HAS_ZYDIS_4)
if(NOT HAS_ZYDIS_4)
  message(FATAL_ERROR "ptagent needs Zydis 4, as in Debian 12 or Ubuntu 24.04")
endif()
find_library(UNWIND_LIBRARY unwind-x86_64 REQUIRED)
find_library(IBERTY_LIBRARY NAMES iberty_pic iberty REQUIRED)

# Needs only libc, so that the stub can link it.
file(GLOB base_sources CONFIGURE_DEPENDS base/*.c)
add_library(pta_base STATIC ${base_sources})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${base_sources})
add_library(pta_decode STATIC ${sources})
target_link_libraries(pta_decode PUBLIC
  pta_base
  PkgConfig::ELFUTILS
  PkgConfig::JANSSON
  PkgConfig::ZLIB
  PkgConfig::ZSTD
  ${IPT_LIBRARY}
  ${ZYDIS_LIBRARY}
  ${UNWIND_LIBRARY}
  ${IBERTY_LIBRARY}
  Threads::Threads)
