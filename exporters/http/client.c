#include "exporters/http/client.h"

#include <poll.h>

void pta_client_suspend(struct pta_client *client)
{
    if (!client->suspended)
        MHD_suspend_connection(client->connection);
    client->suspended = true;
}

void pta_client_resume(struct pta_client *client)
{
    if (!client->suspended)
        return;
    MHD_resume_connection(client->connection);
    client->suspended = false;
    client->server->has_resumed = true;
}

void pta_client_dismiss(struct pta_client *client)
{
    client->dismissed = true;
    shutdown(client->fd, SHUT_RDWR);
    pta_client_resume(client);
}

bool pta_client_has_hung_up(const struct pta_client *client)
{
    return poll(&(struct pollfd){ .fd = client->fd, .events = POLLRDHUP }, 1, 0) > 0;
}
