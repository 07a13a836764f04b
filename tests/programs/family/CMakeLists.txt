add_executable(clan clan.c)

add_executable(clan_static clan.c)
target_link_options(clan_static PRIVATE -static)

add_executable(clan_musl clan.c)
target_link_options(clan_musl PRIVATE LINKER:--dynamic-linker=/lib/ld-musl-x86_64.so.1)

add_executable(clan_asan clan.c)
target_compile_options(clan_asan PRIVATE -fsanitize=address)
target_link_options(clan_asan PRIVATE -fsanitize=address)
