add_executable(example_server server.c)
