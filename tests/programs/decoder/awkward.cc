// Runs one kind of awkward control flow many times: awkward CASE ROUNDS.
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ucontext.h>
#include <unistd.h>

#define KEEP extern "C" __attribute__((noipa))
#define NO_TAIL_CALL() __asm__ volatile("")

static volatile long sink;

KEEP void leaf()
{
    sink = sink + 1;
}

KEEP void tail_inner()
{
    leaf();
}
KEEP void tail_outer()
{
    tail_inner();
}
static void (*volatile tail_pointer)() = tail_outer;
KEEP void tail()
{
    tail_pointer();
}

static const char *volatile text = "12345";
KEEP void plt()
{
    sink = getpagesize() + (long)strlen(text);
}

static void (*volatile leaf_pointer)() = leaf;
KEEP void indirect()
{
    leaf_pointer();
    NO_TAIL_CALL();
}

KEEP __attribute__((cold)) void rare()
{
    sink = 0;
}
static volatile bool always = true;
KEEP void split()
{
    if (always) {
        rare();
        sink = sink * 3;
        rare();
    }
    leaf();
    NO_TAIL_CALL();
}

static jmp_buf landing;
KEEP void jumper(int depth)
{
    if (depth == 3 && setjmp(landing)) {
        leaf();
    } else if (depth) {
        jumper(depth - 1);
    } else {
        longjmp(landing, 1);
    }
    NO_TAIL_CALL();
}
KEEP void jump()
{
    jumper(3);
    NO_TAIL_CALL();
}

struct cleanup {
    ~cleanup()
    {
        rare();
    }
};
KEEP void thrower()
{
    throw 1;
}
KEEP void passer()
{
    cleanup on_the_way;
    thrower();
}
KEEP void exception()
{
    try {
        passer();
    } catch (int) {
        leaf();
    }
}

static sigjmp_buf signal_landing;
KEEP void handler(int number)
{
    leaf();
    if (number == SIGUSR2)
        siglongjmp(signal_landing, 1);
    NO_TAIL_CALL();
}
KEEP void signalled()
{
    kill(getpid(), SIGUSR1);
    NO_TAIL_CALL();
}
KEEP void escape()
{
    if (!sigsetjmp(signal_landing, 1))
        kill(getpid(), SIGUSR2);
    rare();
    NO_TAIL_CALL();
}

static ucontext_t home, away;
KEEP void coroutine()
{
    for (;;) {
        leaf();
        swapcontext(&away, &home);
    }
}
KEEP void swap()
{
    swapcontext(&home, &away);
    NO_TAIL_CALL();
}

KEEP void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        leaf();
    NO_TAIL_CALL();
}
KEEP void recursion()
{
    descend(69);
    NO_TAIL_CALL();
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)();
    } cases[] = { { "tail", tail },           { "plt", plt },       { "indirect", indirect },
                  { "split", split },         { "jump", jump },     { "exception", exception },
                  { "signalled", signalled }, { "escape", escape }, { "swap", swap },
                  { "recursion", recursion } };
    static char stack[1 << 16];
    signal(SIGUSR1, handler);
    signal(SIGUSR2, handler);
    getcontext(&away);
    away.uc_stack = { stack, 0, sizeof stack };
    makecontext(&away, coroutine, 0);
    for (const auto &one : cases)
        if (count == 3 && strcmp(one.name, arguments[1]) == 0)
            for (long rounds = strtol(arguments[2], nullptr, 10); rounds > 0; rounds--)
                one.run();
    return 0;
}
