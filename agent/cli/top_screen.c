/* ptagent top in a terminal. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/top.h"
#include "agent/family/listener.h"
#include "decode/base/util.h"
#include "exporters/base/number.h"

#define HEADINGS_LINE 2
#define OTHER_LINES 5  /* the table's three, and two at the bottom */
#define MAX_FAILURES 3 /* in a row; a take-over causes one */
#define CONTROL(letter) ((letter)&0x1f)

static const struct {
    char key;
    const char *sort;
} sort_keys[] = { { 'c', "cpu_self" }, { 'u', "cpu_total" }, { 'n', "calls" },
                  { 's', "self" },     { 't', "total" },     { '5', "p50" },
                  { '9', "p99" },      { 'm', "max" },       { 'a', "name" } };

static const uint64_t spans_ns[] = { 5 * PTA_SECOND, 60 * PTA_SECOND, 0 };

struct screen {
    struct pta_top *top;
    struct termios saved;
    int signals;
    struct pta_buffer table;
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

static void draw_footer(const struct pta_top *top, const struct pta_error *failure, unsigned line)
{
    char url[PTA_URL_SIZE];
    pta_listener_url(&top->client.address, url);
    printf("\033[J\033[%u;1H\033[1m", line);
    pta_cli_print(stdout, failure ? failure->cause : url);
    if (!failure && top->only_pid)
        printf(", process %d", top->pid);
    if (!failure)
        printf(", %s%s, %s%s", top->span_ns ? "last " : "since the start",
               top->span_ns ? pta_duration_text(top->span_ns).text : "", top->sort ? "by " : "",
               top->sort ? top->sort : "hottest first");
    printf("\033[m\nq:quit w:span %sc:cpu u:cum n:calls s:self t:total 5:p50 9:p99 m:max a:name",
           top->pid ? "p:pid " : "");
    fflush(stdout);
}

static int draw(struct screen *screen, struct pta_error *error)
{
    struct winsize size = { 0 };
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    unsigned lines = (unsigned)pta_max(size.ws_row ? size.ws_row : 24, OTHER_LINES + 1);
    unsigned columns = (unsigned)pta_min(pta_max(size.ws_col ? size.ws_col : 80, 40), 1000);
    int result = pta_top_fetch(screen->top, lines - OTHER_LINES, columns, &screen->table, error);
    fputs("\033[H", stdout);
    char *rest = result < 0 ? NULL : screen->table.bytes, *line;
    for (unsigned i = 0; i < lines - 2 && (line = strsep(&rest, "\n")) && rest; i++) {
        fputs(i == HEADINGS_LINE ? "\033[2K\033[7m" : "\033[2K", stdout);
        pta_cli_print(stdout, line);
        printf("%*s\033[m\n", i == HEADINGS_LINE ? (int)pta_since(columns, strlen(line)) : 0, "");
    }
    draw_footer(screen->top, result < 0 ? error : NULL, lines - 1);
    return result;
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

static bool wait_for_user(struct screen *screen)
{
    struct pollfd sources[] = { { STDIN_FILENO, POLLIN, 0 }, { screen->signals, POLLIN, 0 } };
    poll(sources, PTA_COUNT(sources), (int)(screen->top->interval_ns / PTA_MILLISECOND));
    if (sources[1].revents)
        return take_signal(screen);
    if (!sources[0].revents)
        return true;
    char keys[64];
    ssize_t count = read(STDIN_FILENO, keys, sizeof keys);
    bool goes_on = count > 0;
    /* The letters of an escape sequence, such as an arrow key's, are not keys. */
    for (ssize_t i = 0; goes_on && i < count && keys[i] != '\033'; i++)
        goes_on = press(screen->top, keys[i]);
    return goes_on;
}

int pta_top_watch(struct pta_top *top, struct pta_error *error)
{
    static const int handled[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };
    struct screen screen = { .top = top };
    int result = pta_top_fetch(top, 1, 0, &screen.table, error);
    if (result < 0) {
        pta_buffer_free(&screen.table);
        return result;
    }
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < PTA_COUNT(handled); i++)
        sigaddset(&signals, handled[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    screen.signals = signalfd(-1, &signals, SFD_CLOEXEC);
    setvbuf(stdout, NULL, _IOFBF, 0);
    enter(&screen);
    unsigned failures = 0;
    do
        failures = (result = draw(&screen, error)) < 0 ? failures + 1 : 0;
    while (failures < MAX_FAILURES && wait_for_user(&screen));
    leave(&screen);
    close(screen.signals);
    pta_buffer_free(&screen.table);
    return failures < MAX_FAILURES ? 0 : result;
}
