/* ptagent top in a terminal. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/top.h"
#include "agent/family/listener.h"
#include "decode/base/now.h"
#include "decode/base/util.h"
#include "exporters/base/number.h"

#define HEADINGS_LINE 2
#define OTHER_LINES 5 /* the table's three, and two at the bottom */
/* It ends after so many failures in a row, over so long: a take-over causes some. */
#define MAX_FAILURES 3
#define FAILING_NS (2 * PTA_SECOND)
#define LATE_NS PTA_SECOND
#define CONTROL(letter) ((letter)&0x1f)

static const struct {
    char key;
    const char *sort;
} sort_keys[] = { { 'c', "cpu_self" }, { 'u', "cpu_total" }, { 'n', "calls" },
                  { 's', "self" },     { 't', "total" },     { '5', "p50" },
                  { '9', "p99" },      { 'm', "max" },       { 'a', "name" } };

static const uint64_t spans_ns[] = { 5 * PTA_SECOND, 60 * PTA_SECOND, 0 };

/* One request, on a thread of its own, so that keys and signals work while the agent is silent. */
struct fetch {
    pthread_t thread;
    int done; /* an eventfd */
    struct pta_top asked;
    unsigned lines, columns;
    int result;
    struct pta_buffer table;
    struct pta_error error;
};

struct screen {
    struct pta_top *top;
    struct termios saved;
    int signals;
    bool is_outdated; /* by a key or a signal */
    struct fetch fetch;
};

/* The alternate screen, without cursor or wrapping. */
static void enter(struct screen *screen)
{
    tcgetattr(STDIN_FILENO, &screen->saved);
    struct termios keys = screen->saved;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    fputs("\033[?1049h\033[?25l\033[?7l", stdout);
}

static void leave(const struct screen *screen)
{
    fputs("\033[?7h\033[?25h\033[?1049l", stdout);
    fflush(stdout);
    tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
}

static void draw_footer(const struct fetch *fetch, const char *trouble)
{
    const struct pta_top *top = &fetch->asked;
    char url[PTA_URL_SIZE];
    pta_listener_url(&top->client.address, url);
    printf("\033[%u;1H\033[J\033[1m", fetch->lines - 1);
    pta_cli_print(stdout, trouble ? trouble : url);
    if (!trouble && top->only_pid)
        printf(", process %d", top->pid);
    if (!trouble)
        printf(", %s%s, %s%s", top->span_ns ? "last " : "since the start",
               top->span_ns ? pta_duration_text(top->span_ns).text : "", top->sort ? "by " : "",
               top->sort ? top->sort : "hottest first");
    printf("\033[m\nq:quit w:span %sc:cpu u:cum n:calls s:self t:total 5:p50 9:p99 m:max a:name",
           top->pid ? "p:pid " : "");
    fflush(stdout);
}

static void draw(struct fetch *fetch)
{
    fputs("\033[H", stdout);
    char *rest = fetch->result < 0 ? NULL : fetch->table.bytes, *line;
    for (unsigned i = 0; i < fetch->lines - 2 && (line = strsep(&rest, "\n")) && rest; i++) {
        fputs(i == HEADINGS_LINE ? "\033[2K\033[7m" : "\033[2K", stdout);
        pta_cli_print(stdout, line);
        printf("%*s\033[m\n", i == HEADINGS_LINE ? (int)pta_since(fetch->columns, strlen(line)) : 0,
               "");
    }
    fputs("\033[J", stdout);
    draw_footer(fetch, fetch->result < 0 ? fetch->error.cause : NULL);
}

static void *run_fetch(void *context)
{
    struct fetch *fetch = context;
    fetch->result = pta_top_fetch(&fetch->asked, fetch->lines - OTHER_LINES, fetch->columns,
                                  &fetch->table, &fetch->error);
    eventfd_write(fetch->done, 1);
    return NULL;
}

/* False to quit. */
static bool press(struct pta_top *top, char key)
{
    for (size_t i = 0; i < PTA_COUNT(sort_keys); i++)
        if (key == sort_keys[i].key)
            top->sort = sort_keys[i].sort;
    if (key == 'w') {
        size_t at = 0;
        while (at + 1 < PTA_COUNT(spans_ns) && spans_ns[at] != top->span_ns)
            at++;
        top->span_ns = spans_ns[(at + 1) % PTA_COUNT(spans_ns)];
    }
    top->only_pid ^= key == 'p' && top->pid;
    return key != 'q' && key != 'Q' && key != CONTROL('d');
}

static bool take_signal(struct screen *screen)
{
    struct signalfd_siginfo signal;
    if (read(screen->signals, &signal, sizeof signal) != sizeof signal)
        return false;
    if (signal.ssi_signo == SIGTSTP) {
        leave(screen);
        raise(SIGSTOP);
        enter(screen);
    }
    return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH;
}

static bool take_keys(struct screen *screen)
{
    char keys[64];
    ssize_t count = read(STDIN_FILENO, keys, sizeof keys);
    bool goes_on = count > 0;
    /* The letters of an escape sequence, such as an arrow key's, are not keys. */
    for (ssize_t i = 0; goes_on && i < count && keys[i] != '\033'; i++)
        goes_on = press(screen->top, keys[i]);
    return goes_on;
}

/* Until the user does something, the fetch is done, or the time is up. False to quit. */
static bool wait_for_user(struct screen *screen, uint64_t ns)
{
    struct pollfd sources[] = { { STDIN_FILENO, POLLIN, 0 },
                                { screen->signals, POLLIN, 0 },
                                { screen->fetch.done, POLLIN, 0 } };
    poll(sources, PTA_COUNT(sources), (int)(ns / PTA_MILLISECOND));
    screen->is_outdated |= sources[0].revents || sources[1].revents;
    return sources[1].revents ? take_signal(screen) : !sources[0].revents || take_keys(screen);
}

/* False to quit, which leaves the fetch running. */
static bool update(struct screen *screen)
{
    struct fetch *fetch = &screen->fetch;
    struct winsize size = { 0 };
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    fetch->lines = (unsigned)pta_max(size.ws_row ? size.ws_row : 24, OTHER_LINES + 1);
    fetch->columns = (unsigned)pta_min(pta_max(size.ws_col ? size.ws_col : 80, 40), 1000);
    fetch->asked = *screen->top;
    screen->is_outdated = false;
    bool has_thread = pthread_create(&fetch->thread, NULL, run_fetch, fetch) == 0;
    if (!has_thread)
        run_fetch(fetch);
    for (uint64_t began = pta_now_ns(); eventfd_read(fetch->done, &(eventfd_t){ 0 }) != 0;) {
        if (pta_now_ns() - began >= LATE_NS)
            draw_footer(fetch, "waiting for the agent: its program may be stopped");
        if (!wait_for_user(screen, LATE_NS))
            return false;
    }
    if (has_thread)
        pthread_join(fetch->thread, NULL);
    draw(fetch);
    return true;
}

static int follow(struct screen *screen, struct pta_error *error)
{
    uint64_t failing_since = 0;
    for (unsigned failures = 0; update(screen);) {
        failures = screen->fetch.result < 0 ? failures + 1 : 0;
        failing_since = failures == 1 ? pta_now_ns() : failing_since;
        if (failures >= MAX_FAILURES && pta_now_ns() - failing_since >= FAILING_NS) {
            *error = screen->fetch.error;
            return screen->fetch.result;
        }
        uint64_t pause = screen->top->interval_ns;
        if (!screen->is_outdated &&
            !wait_for_user(screen, failures ? pta_min(pause, LATE_NS) : pause))
            break;
    }
    return 0;
}

int pta_top_watch(struct pta_top *top, struct pta_error *error)
{
    static const int handled[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };
    static struct screen screen; /* a fetch may outlive this call */
    int result = pta_top_fetch(top, 1, 0, &screen.fetch.table, error);
    if (result < 0)
        return result;
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < PTA_COUNT(handled); i++)
        sigaddset(&signals, handled[i]);
    if ((screen.signals = signalfd(-1, &signals, SFD_CLOEXEC)) < 0 ||
        (screen.fetch.done = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return pta_fail(error, errno, "raise ulimit -n, or use --once", "can't wait for keys: %s",
                        pta_errno_text(errno));
    sigprocmask(SIG_BLOCK, &signals, NULL);
    setvbuf(stdout, NULL, _IOFBF, 0);
    screen.top = top;
    enter(&screen);
    result = follow(&screen, error);
    leave(&screen);
    screen.top = NULL;
    return result;
}
