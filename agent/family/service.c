#include "agent/family/service.h"

#include <errno.h>
#include <unistd.h>

#include "agent/family/listener.h"

static void *serve(void *server)
{
    pta_server_run(server);
    return NULL;
}

int pta_service_start(struct pta_service *service, struct pta_link *link, int listener,
                      struct pta_backend *backend, const struct pta_access_options *access,
                      struct pta_error *error)
{
    struct pta_server *server = NULL;
    if (!pta_array_reserve(&service->all, service->all.count + 1))
        pta_fail_memory(error);
    else
        server = pta_server_new(listener, backend, access, error);
    if (server && link->start_thread(&service->thread, "ptagent-http", serve, server) == 0) {
        service->all.items[service->all.count++] = server;
        service->listener = listener;
        service->is_running = true;
        return 0;
    }
    if (server)
        pta_fail(error, EMFILE, "raise the limit on threads", "can't start the HTTP thread");
    pta_server_free(server);
    close(listener);
    pta_listener_remove_file(&service->address);
    return -error->code;
}

void pta_service_stop(struct pta_service *service, struct pta_link *link)
{
    if (!service->is_running)
        return;
    struct pta_server *server = service->all.items[service->all.count - 1];
    pta_server_stop(server);
    link->join_thread(service->thread);
    service->is_running = false;
    if (pta_server_is_idle(server)) {
        pta_server_free(server);
        service->all.count--;
    }
    close(service->listener);
    pta_listener_remove_file(&service->address);
}

void pta_service_free(struct pta_service *service)
{
    pta_array_each (server, &service->all)
        pta_server_free(*server);
    pta_array_free(&service->all);
}
