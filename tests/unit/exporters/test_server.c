/* The HTTP server over real sockets, in front of a synthetic backend. */
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmocka.h>

#include "decode/base/now.h"
#include "exporters/http/peer.h"
#include "tests/unit/exporters/synthetic.h"

#define ENDLESS UINT64_C(100000000000)

static struct synthetic_agent *agent;
static int listener;
static struct pta_buffer reply;
static char folder[64], token_file[96], scrape_file[96];

static int set_up(void **state)
{
    (void)state;
    uint16_t port;
    agent = synthetic_agent_new(2000, 20);
    listener = synthetic_listen(AF_INET, &port);
    snprintf(folder, sizeof folder, "/tmp/ptagent-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(token_file, sizeof token_file, "%s/token", folder);
    snprintf(scrape_file, sizeof scrape_file, "%s/scrape", folder);
    return listener < 0;
}

static int tear_down(void **state)
{
    (void)state;
    synthetic_agent_stop(agent);
    int open_cursors = agent->data.open_cursors;
    synthetic_agent_free(agent);
    pta_buffer_free(&reply);
    close(listener);
    unlink(token_file);
    unlink(scrape_file);
    rmdir(folder);
    return open_cursors;
}

static void start_with(struct pta_access_options access)
{
    struct pta_error error;
    assert_int_equal(synthetic_agent_start(agent, listener, &access, &error), 0);
}

static void start(void)
{
    start_with((struct pta_access_options){ .is_local = true });
}

static int dial(const char *request)
{
    struct sockaddr_storage address = { 0 };
    socklen_t size = sizeof address;
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    int fd = socket(address.ss_family, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 60, 0 }, sizeof(struct timeval));
    assert_int_equal(connect(fd, (struct sockaddr *)&address, size), 0);
    assert_int_equal(send(fd, request, strlen(request), MSG_NOSIGNAL), strlen(request));
    return fd;
}

static int status_from(int fd)
{
    reply.size = 0;
    int result = pta_buffer_read(&reply, fd, SIZE_MAX);
    close(fd);
    assert_true(result == 0 || result == -ECONNRESET);
    pta_buffer_printf(&reply, "%s", "");
    assert_true(reply.size > 12);
    return (int)strtol(reply.bytes + 9, NULL, 10);
}

/* `line` is as in "GET /trace"; each header ends with CRLF. */
static int ask_with(const char *line, const char *headers, const char *body)
{
    struct pta_buffer request = { 0 };
    pta_buffer_printf(&request, "%s HTTP/1.0\r\n%sContent-Length: %zu\r\n\r\n%s", line, headers,
                      strlen(body), body);
    int status = status_from(dial(request.bytes));
    pta_buffer_free(&request);
    return status;
}

static int ask(const char *line)
{
    return ask_with(line, "", "");
}

static void assert_reply_has(const char *text)
{
    if (!strstr(reply.bytes, text))
        fail_msg("no '%s' in: %.600s", text, reply.bytes);
}

static void assert_explained(void)
{
    json_t *body = json_loads(strstr(reply.bytes, "\r\n\r\n"), 0, NULL);
    assert_true(json_string_length(json_object_get(body, "error")) > 0);
    assert_true(json_string_length(json_object_get(body, "remedy")) > 0);
    json_decref(body);
}

static void save(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void wait_until_cursors(int count)
{
    for (int tries = 0; agent->data.open_cursors != count && tries < 6000; tries++)
        usleep(10000);
    assert_int_equal(agent->data.open_cursors, count);
}

static void wrong_requests_get_a_cause_and_a_remedy(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        int status;
    } cases[] = {
        { "GET /nothing", 404 },
        { "GET /%ff%fe", 404 },
        { "GET /captures/abc", 404 },
        { "GET /captures/2", 404 },
        { "GET /start", 405 },
        { "DELETE /trace", 405 },
        { "GET /trace?colour=red", 400 },
        { "GET /metrics?pid=1", 400 },
        { "GET /trace?limit=-1", 400 },
        { "GET /trace?limit=1.5", 400 },
        { "GET /trace?limit=", 400 },
        { "GET /trace?limit=1&limit=2", 400 },
        { "GET /trace?limit=99999999999999999999999", 400 },
        { "GET /trace?tid=4294967297", 400 },
        { "GET /trace?pid=0", 400 },
        { "GET /trace?seconds=0", 400 },
        { "GET /trace?seconds=nan", 400 },
        { "GET /trace?min_duration=5", 400 },
        { "GET /trace?from=2s&to=1s", 400 },
        { "GET /trace?from=0x", 400 },
        { "GET /trace?from=1&to=2&seconds=1", 400 },
        { "GET /trace?offset=3", 400 },
        { "GET /trace?function=a%00b", 400 },
        { "GET /trace?format=svg", 400 },
        { "GET /trace?format=%ff", 400 },
        { "GET /trace?format=perf&tid=1", 409 },
        { "GET /functions?sort=colour", 400 },
        { "GET /debug/pprof/profile?seconds=601", 400 },
    };
    start();
    for (size_t i = 0; i < PTA_COUNT(cases); i++) {
        if (ask(cases[i].line) != cases[i].status)
            fail_msg("%s gave %.300s", cases[i].line, reply.bytes);
        assert_explained();
    }
    assert_int_equal(ask("GET /start"), 405);
    assert_reply_has("Allow: POST");
}

static void times_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        uint64_t from, to; /* ticks after the start */
    } cases[] = {
        { "GET /trace?from=1000&to=2000", 2500, 5002 },
        { "GET /trace?FROM=1us&to=+2+US&Format=JSON&", 2500, 5002 },
        { "GET /trace/?from=0x200000000000010&to=0X200000000000020", 0x10, 0x20 },
        { "GET /trace?from=-2s&to=-1s", 98 * SYNTHETIC_HZ, 99 * SYNTHETIC_HZ },
        { "GET /trace?from=1s&seconds=2", SYNTHETIC_HZ, 3 * SYNTHETIC_HZ },
        { "GET /trace?seconds=0.5&to=-0s", 99 * SYNTHETIC_HZ + SYNTHETIC_HZ / 2,
          100 * SYNTHETIC_HZ },
    };
    start();
    for (size_t i = 0; i < PTA_COUNT(cases); i++) {
        assert_int_equal(ask(cases[i].line), 200);
        assert_int_equal(agent->last_query.from_tsc - SYNTHETIC_START, cases[i].from);
        assert_int_equal(agent->last_query.to_tsc - SYNTHETIC_START, cases[i].to);
    }
}

static void parameters_come_from_the_url_a_form_or_json(void **state)
{
    (void)state;
    static const char *const bodies[] = {
        "slower-than=5+ms&tid=7\r\n",
        "\xef\xbb\xbf {\"Slower_Than\": \"5 ms\", \"tid\": 7, \"pid\": null}\r\n",
    };
    start();
    for (size_t i = 0; i < PTA_COUNT(bodies); i++) {
        assert_int_equal(ask_with("POST /watch?function=a%2Bb", "", bodies[i]), 200);
        assert_reply_has("{\"route\": \"POST /watch\", \"parameters\": {\"function\": \"a+b\", "
                         "\"slower_than\": \"5 ms\", \"tid\": \"7\"}}");
    }
    assert_int_equal(ask_with("POST /watch", "", "{\"tid\": "), 400);
    assert_explained();
    assert_int_equal(ask_with("POST /watch", "", "{\"tid\": {}}"), 400);
    assert_int_equal(status_from(dial("POST /start HTTP/1.0\r\nContent-Length: 9999999\r\n\r\n")),
                     413);
    assert_explained();
}

static void a_capture_has_its_trigger_even_if_the_backend_defers(void **state)
{
    (void)state;
    start();
    agent->deferrals = 5;
    assert_int_equal(ask("GET /captures/1"), 200);
    assert_reply_has(
        "\"trigger\": {\"route\": \"GET /captures\", \"parameters\": {\"id\": \"1\"}}");
    assert_int_equal(agent->last_query.capture, 1);
    agent->deferrals = 5;
    assert_int_equal(ask("POST /stop"), 200);
}

static void a_recording_arrives_whole_as_a_download(void **state)
{
    (void)state;
    agent->data.calls = 100000;
    start();
    assert_int_equal(ask("GET /trace?format=perf"), 200);
    assert_reply_has("filename=\"ptagent.data\"");
    const char *body = strstr(reply.bytes, "\r\n\r\n") + 4;
    struct pta_reader reader = pta_reader_of(body, reply.size - (size_t)(body - reply.bytes));
    for (uint64_t i = 0; i < agent->data.calls; i++)
        assert_int_equal(pta_reader_u64(&reader), i);
    assert_ptr_equal(reader.at, reader.end);
}

static void instructions_have_a_count_an_offset_and_no_invented_time(void **state)
{
    (void)state;
    start();
    assert_int_equal(ask("GET /trace?format=instructions&offset=3&count=3"), 200);
    assert_reply_has("# pid 100 tid 101 worker\n"
                     "0\ttsc=unavailable\t0x0000000000401004\tlibleaf.so`leaf_3+0x4\tpush %rbp\n");
    assert_reply_has("\n1\ttsc=0x200000000002710\t0x0000000000401004\tshop`serve+0x4\tpush %rbp\n"
                     "# more instructions follow the limit\n");
}

static void syntax_and_compression_are_negotiated(void **state)
{
    (void)state;
    start();
    assert_int_equal(ask_with("GET /metrics", "Accept: */*\r\nAccept-Encoding: gzip;q=0\r\n", ""),
                     200);
    assert_reply_has("Content-Type: text/plain; version=0.0.4");
    assert_reply_has("# TYPE ptagent_info gauge");
    ask_with("GET /metrics",
             "Accept: application/openmetrics-text;version=1.0.0,text/plain;q=0.5\r\n", "");
    assert_reply_has("Content-Type: application/openmetrics-text; version=1.0.0");
    assert_reply_has("\n# EOF\n");
    ask_with("GET /metrics", "Accept: application/openmetrics-text; q=0.2, text/plain\r\n", "");
    assert_reply_has("Content-Type: text/plain");
    ask_with("GET /trace", "Accept-Encoding: br, GZIP\r\n", "");
    assert_reply_has("Content-Encoding: gzip");
    assert_reply_has("\r\n\r\n\x1f\x8b");
    ask_with("GET /profile?format=pprof", "Accept-Encoding: gzip\r\n", "");
    assert_null(strstr(reply.bytes, "Content-Encoding"));
}

static void names_that_a_web_site_could_use_are_refused(void **state)
{
    (void)state;
    static const char *const good[] = { "Host: LOCALHOST:80\r\n", "Host: 127.9.0.1\r\n",
                                        "Host: [::1]:7426\r\n",
                                        "Origin: http://localhost:9000\r\n" };
    static const char *const bad[] = {
        "Host: example.test\r\n",
        "Host: localhost.example.test\r\n",
        "Host: 127.0.0.1.example.test\r\n",
        "Host: localhost:80@example.test\r\n",
        "Host: intranet\r\n",
        "Origin: null\r\n",
        "Host: localhost\r\nOrigin: https://example.test\r\n",
    };
    start();
    for (size_t i = 0; i < PTA_COUNT(good); i++)
        assert_int_equal(ask_with("POST /start", good[i], ""), 200);
    for (size_t i = 0; i < PTA_COUNT(bad); i++) {
        assert_int_equal(ask_with("POST /start", bad[i], ""), 403);
        assert_explained();
        assert_int_equal(ask_with("GET /metrics", bad[i], ""), 403);
        assert_int_equal(ask_with("GET /healthz", bad[i], ""), 200);
    }
}

static int ask_as(const char *line, const char *token)
{
    char headers[128];
    snprintf(headers, sizeof headers, "Host: example.test\r\nAuthorization: bearer %s\r\n", token);
    return ask_with(line, headers, "");
}

static void each_token_opens_its_routes_and_follows_its_file(void **state)
{
    (void)state;
    save(token_file, "\xef\xbb\xbf# team\r\n  secret \r\n\r\n");
    save(scrape_file, "scraper");
    start_with(
        (struct pta_access_options){ .token_file = token_file, .scrape_token_file = scrape_file });
    assert_int_equal(ask("GET /healthz"), 200);
    assert_int_equal(ask("GET /metrics"), 401);
    assert_reply_has("WWW-Authenticate: Bearer");
    assert_int_equal(ask_with("GET /", "Accept: text/html\r\n", ""), 401);
    assert_reply_has("<!doctype html>");
    assert_int_equal(ask_as("GET /status", "secret"), 200);
    assert_int_equal(ask_with("GET /status", "Authorization: Basic OnNlY3JldA==\r\n", ""), 200);
    static const char *const wrong[] = { "", "secre", "secretsecret", "SECRET", "# team" };
    for (size_t i = 0; i < PTA_COUNT(wrong); i++)
        assert_int_equal(ask_as("GET /status", wrong[i]), 401);
    assert_int_equal(ask_as("GET /metrics", "scraper"), 200);
    assert_int_equal(ask_as("GET /debug/pprof/profile?seconds=1ms", "scraper"), 200);
    assert_int_equal(ask_as("GET /trace", "scraper"), 403);
    assert_int_equal(ask_as("POST /stop", "scraper"), 403);

    save(token_file, "second\nthird\n");
    assert_int_equal(ask_as("GET /status", "secret"), 401);
    assert_int_equal(ask_as("GET /status", "third"), 200);
    unlink(token_file);
    assert_int_equal(ask_as("GET /status", "third"), 401);
}

static void an_unusable_token_file_is_explained(void **state)
{
    (void)state;
    struct pta_error error;
    struct pta_access_options access = { .token_file = token_file };
    assert_int_equal(synthetic_agent_start(agent, listener, &access, &error), -ENOENT);
    save(token_file, " \n");
    assert_int_equal(synthetic_agent_start(agent, listener, &access, &error), -EINVAL);
    assert_non_null(strstr(error.cause, token_file));
    access.tolerate_tokens = true;
    start_with(access);
    assert_int_equal(ask_as("GET /status", ""), 401);
}

/* The kernel reports such a socket as root's. */
static void a_peer_that_has_closed_is_nobody(void **state)
{
    (void)state;
    int client = dial(""), server = accept(listener, NULL, NULL);
    uint32_t uid;
    assert_int_equal(pta_peer_uid(server, &uid), 0);
    assert_int_equal(uid, geteuid());
    close(client);
    assert_true(pta_peer_uid(server, &uid) < 0);
    close(server);
}

static void a_user_whom_root_acts_for_is_not_the_owner(void **state)
{
    (void)state;
    if (geteuid() != 0) {
        print_message("needs root to act as another user\n");
        skip();
    }
    start();
    assert_int_equal(seteuid(4242), 0);
    int status = ask("GET /trace");
    assert_int_equal(seteuid(0), 0);
    assert_int_equal(status, 403);
}

static void serves_on_a_unix_socket(void **state)
{
    (void)state;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", token_file);
    close(listener);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 8), 0);
    start();
    assert_int_equal(ask_with("GET /trace", "Host: ptagent\r\n", ""), 200);
    assert_int_equal(ask_with("GET /trace", "Host: example.test\r\n", ""), 403);
}

static void serves_on_ipv6(void **state)
{
    (void)state;
    uint16_t port;
    int fd = synthetic_listen(AF_INET6, &port);
    if (fd < 0) {
        print_message("this machine has no IPv6 loopback\n");
        skip();
    }
    close(listener);
    listener = fd;
    start();
    assert_int_equal(ask("GET /trace"), 200);
}

static void idle_and_half_sent_requests_give_way(void **state)
{
    (void)state;
    int clients[400];
    start();
    for (size_t i = 0; i < PTA_COUNT(clients); i++)
        clients[i] = dial(i % 2 ? "" : "GET /trace HTTP/1.1\r\nHost: loc");
    assert_int_equal(ask("GET /metrics"), 200);
    assert_int_equal(ask("GET /trace"), 200);
    /* The newest are still connected, so it wasn't their time-out that made room. */
    assert_int_equal(poll(&(struct pollfd){ clients[399], POLLIN, 0 }, 1, 0), 0);
    for (size_t i = 0; i < PTA_COUNT(clients); i++)
        close(clients[i]);
}

static void two_hundred_requests_at_once_are_all_answered(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "GET /trace?limit=20 HTTP/1.0\r\n\r\n", "GET /status HTTP/1.0\r\n\r\n",
        "GET /debug/pprof/profile?seconds=0.2 HTTP/1.0\r\n\r\n"
    };
    int clients[200];
    start();
    for (size_t i = 0; i < PTA_COUNT(clients); i++)
        clients[i] = dial(requests[i % PTA_COUNT(requests)]);
    for (size_t i = 0; i < PTA_COUNT(clients); i++)
        assert_int_equal(status_from(clients[i]), 200);
}

static void readers_that_stall_cost_little_and_give_way(void **state)
{
    (void)state;
    int clients[200];
    agent->data.calls = ENDLESS;
    start();
    for (size_t i = 0; i < PTA_COUNT(clients); i++)
        clients[i] = dial("GET /trace?limit=0 HTTP/1.1\r\nHost: localhost\r\n\r\n");
    wait_until_cursors(4);
    assert_int_equal(ask("GET /metrics"), 200);
    assert_int_equal(ask("GET /status"), 200);
    assert_int_equal(ask("GET /functions"), 200);
    assert_in_range(agent->data.open_cursors, 0, 4);
    assert_in_range(agent->data.events_made, 1, 5000000); /* what the sockets' buffers take */
    for (size_t i = 0; i < PTA_COUNT(clients); i++) {
        setsockopt(clients[i], SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
                   sizeof(struct linger));
        close(clients[i]);
    }
    wait_until_cursors(0);
}

/* Its answer would never begin, so no failed write can end it. */
static void work_for_a_vanished_client_stops(void **state)
{
    (void)state;
    agent->data.calls = ENDLESS;
    start();
    int client = dial("GET /trace?limit=5 HTTP/1.0\r\n\r\n");
    wait_until_cursors(1);
    close(client);
    wait_until_cursors(0);
}

static void stops_in_the_middle_of_answers_and_starts_again(void **state)
{
    (void)state;
    agent->data.calls = ENDLESS;
    for (int round = 0; round < 10; round++) {
        start();
        int clients[] = { dial("GET /debug/pprof/profile?seconds=500 HTTP/1.0\r\n\r\n"),
                          dial("GET /trace?limit=0 HTTP/1.0\r\n\r\n"),
                          dial("GET /trace?limit=5 HTTP/1.0\r\n\r\n"), dial("GET /tra") };
        assert_int_equal(ask("GET /healthz"), 200);
        usleep((useconds_t)round * 500);
        synthetic_agent_stop(agent);
        assert_int_equal(agent->data.open_cursors, 0);
        for (size_t i = 0; i < PTA_COUNT(clients); i++)
            close(clients[i]);
    }
}

static void sleeps_once_its_clients_have_gone(void **state)
{
    (void)state;
    start();
    assert_int_equal(ask("GET /trace"), 200);
    clockid_t cpu_clock;
    assert_int_equal(pthread_getcpuclockid(agent->http_thread, &cpu_clock), 0);
    uint64_t before;
    int tries = 0;
    do { /* longer than any of the server's own timers */
        assert_in_range(tries++, 0, 10);
        usleep(100000);
        before = pta_clock_ns(cpu_clock);
        usleep(2200000);
    } while (pta_clock_ns(cpu_clock) != before);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(wrong_requests_get_a_cause_and_a_remedy),
        TEST(times_are_read_as_people_type_them),
        TEST(parameters_come_from_the_url_a_form_or_json),
        TEST(a_capture_has_its_trigger_even_if_the_backend_defers),
        TEST(a_recording_arrives_whole_as_a_download),
        TEST(instructions_have_a_count_an_offset_and_no_invented_time),
        TEST(syntax_and_compression_are_negotiated),
        TEST(names_that_a_web_site_could_use_are_refused),
        TEST(each_token_opens_its_routes_and_follows_its_file),
        TEST(an_unusable_token_file_is_explained),
        TEST(a_peer_that_has_closed_is_nobody),
        TEST(a_user_whom_root_acts_for_is_not_the_owner),
        TEST(serves_on_a_unix_socket),
        TEST(serves_on_ipv6),
        TEST(idle_and_half_sent_requests_give_way),
        TEST(two_hundred_requests_at_once_are_all_answered),
        TEST(readers_that_stall_cost_little_and_give_way),
        TEST(sleeps_once_its_clients_have_gone),
        TEST(work_for_a_vanished_client_stops),
        TEST(stops_in_the_middle_of_answers_and_starts_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
