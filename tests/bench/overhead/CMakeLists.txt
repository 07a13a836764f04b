add_library(idle_thread MODULE idle_thread.c)
target_link_libraries(idle_thread Threads::Threads)
