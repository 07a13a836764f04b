add_executable(recorded recorded.c)
target_compile_options(recorded PRIVATE -O1 -fno-omit-frame-pointer)
target_link_libraries(recorded Threads::Threads ${CMAKE_DL_LIBS})

foreach(name first second)
  add_library(recorded_${name} MODULE plugin.c)
  target_compile_options(recorded_${name} PRIVATE -O1)
  target_compile_definitions(recorded_${name} PRIVATE STEP=${name}_step)
endforeach()
target_compile_definitions(recorded_second PRIVATE TWICE)

add_executable(list_packets list_packets.c)
target_link_libraries(list_packets pta_decode)
