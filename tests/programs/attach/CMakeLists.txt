add_executable(attach_target target.c heap.c registers.S)
target_link_libraries(attach_target Threads::Threads)

add_executable(attach_target_static target.c heap.c registers.S)
target_compile_definitions(attach_target_static PRIVATE WITHOUT_DLOPEN)
target_link_options(attach_target_static PRIVATE -static)

add_executable(attach_target_32 idle32.S)
target_compile_options(attach_target_32 PRIVATE -m32)
target_link_options(attach_target_32 PRIVATE -m32 -nostdlib -static)

add_library(attach_plugin MODULE plugin.c)
add_library(attach_killer MODULE killer.c)
add_library(attach_slow_chroot MODULE slow_chroot.c)
