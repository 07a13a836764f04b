/* The address the agent answers at. Any thread; needs only libc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#define PTA_DEFAULT_PORT 7426

struct pta_listen_address {
    struct sockaddr_storage address; /* AF_INET, AF_INET6 or AF_UNIX */
    socklen_t size;
    bool is_default; /* so a stranger on it may be avoided by taking a free port */
};

/* Looks no name up. Empty text gives the default. */
bool pta_listen_parse(const char *text, struct pta_listen_address *listen);
bool pta_listen_is_local(const struct pta_listen_address *listen);
/* As PTAGENT_LISTEN takes it: 127.0.0.1:7426, [::1]:7426 or unix:PATH. */
void pta_listen_format(const struct pta_listen_address *listen, char *text, size_t size);

/* `path` made absolute against the current directory; false if it doesn't fit. */
bool pta_absolute_path(const char *path, char *absolute, size_t size);
