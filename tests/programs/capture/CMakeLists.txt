foreach(name split crowd)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} Threads::Threads)
endforeach()
