/* The ways in and out: preloading, attaching, forking and exiting. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>

#include "agent/stub/next.h"
#include "agent/stub/stub.h"

static bool follows_forks, child_wants_agent;
static pthread_key_t main_key;

/* Once main has left, any thread may be the last. The agent's threads must be up by then, since
 * glibc counts each for a moment while it starts. */
static void main_is_leaving(void *unused)
{
    (void)unused;
    if (pta_life_is_on())
        pta_life_await();
}

static void start_in_child(void)
{
    if (!child_wants_agent)
        return;
    child_wants_agent = false;
    if (!pta_stub_link.attached)
        pthread_setspecific(main_key, &main_key);
    pta_life_begin_in_child();
}

/* Starting a thread calls the host's malloc, whose own fork handler must have run. An attached
 * agent's handler comes after all others; a preloaded one waits until fork returns. */
static void forget_parent(void)
{
    bool will_start = pta_stub_link.attached || ptagent_owner.forks > 1;
    child_wants_agent = pta_life_reset() && follows_forks && will_start;
    if (!child_wants_agent)
        ptagent_status.state = PTA_AGENT_IDLE;
    else if (pta_stub_link.attached)
        start_in_child();
}

static int set_up(const char *core_path)
{
    static bool is_set_up;
    pta_load_locate(core_path);
    if (is_set_up)
        return 0;
    struct pta_error error;
    if (pta_threads_init(&error) < 0) {
        pta_say_in_log(&error);
        return -error.code;
    }
    is_set_up = true;
    pthread_atfork(pta_load_hold, pta_load_release, forget_parent);
    at_quick_exit(pta_life_exit);
    return 0;
}

/* Not by unsetenv, which bash replaces with one that isn't ready yet. */
static bool take_variable(const char *entry)
{
    for (char **at = environ; at && *at; at++)
        if (strcmp(*at, entry) == 0) {
            while ((at[0] = at[1]))
                at++;
            return true;
        }
    return false;
}

static bool is_preloaded(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    bool is_global = program && dlsym(program, "ptagent_status") == &ptagent_status;
    dlerror();
    return is_global;
}

static void start_preloaded(void)
{
    struct pta_link *link = &pta_stub_link;
    pta_next_find();
    link->announce = take_variable("PTAGENT_ANNOUNCE=1");
    struct pta_error error;
    if (pta_settings_load(&link->settings, environ, &error) < 0) {
        pta_say_from_host(&error);
        return;
    }
    follows_forks = true;
    pta_birth_note(&link->birth, &link->settings.listen, 0);
    pta_say_init();
    if (set_up("") < 0 || pthread_key_create(&main_key, main_is_leaving) != 0)
        return;
    pthread_setspecific(main_key, &main_key);
    bool at_once = link->announce || link->settings.output[0];
    if (pta_life_begin(at_once) == 0 && at_once)
        pta_life_await();
}

__attribute__((constructor)) static void on_load(void)
{
    int saved = errno;
    /* A setuid program must not take the names of files to write from its caller. */
    if (!getauxval(AT_SECURE) && is_preloaded())
        start_preloaded();
    errno = saved;
}

__attribute__((destructor)) static void on_unload(void)
{
    pta_life_exit();
}

int ptagent_attach(const struct pta_attach_request *request)
{
    if (request->size != sizeof *request)
        return -EPROTO;
    if (!atomic_compare_exchange_strong(&ptagent_status.state, &(int){ PTA_AGENT_IDLE },
                                        PTA_AGENT_STARTING))
        return -EALREADY;
    int saved = errno;
    pta_threads_await_gone(pta_stub_link.agent_tids[0]);
    ptagent_status.error = (struct pta_error){ 0 };
    pta_stub_link.settings = request->settings;
    pta_stub_link.attached = true;
    pta_stub_link.announce = false;
    pta_birth_note(&pta_stub_link.birth, &pta_stub_link.settings.listen,
                   request->family_root ? request->family_root : getpid());
    follows_forks = request->follow_forks;
    pta_sandbox_assume(request->filters_known ? &request->deadly_calls : NULL);
    int result = set_up(request->core_path);
    if (result == 0)
        result = pta_life_begin(true);
    else
        ptagent_status.state = PTA_AGENT_IDLE;
    errno = saved;
    return result;
}

void ptagent_detach(void)
{
    pta_life_detach();
}

/* The loader is held off before any fork handler runs, since one may take the allocator's locks. */
static int after_fork(int result)
{
    if (result == 0) {
        pta_load_reset();
        start_in_child();
    } else {
        pta_load_release();
    }
    return result;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

PTA_EXPORT pid_t fork(void)
{
    pta_load_hold();
    return after_fork(PTA_NEXT(fork)());
}

/* These two reach glibc's fork by a private way. */
PTA_EXPORT int daemon(int keep_directory, int keep_descriptors)
{
    pta_load_hold();
    return after_fork(PTA_NEXT(daemon)(keep_directory, keep_descriptors));
}

PTA_EXPORT int forkpty(int *master, char *name, const struct termios *modes,
                       const struct winsize *size)
{
    pta_load_hold();
    return after_fork(PTA_NEXT(forkpty)(master, name, modes, size));
}

PTA_EXPORT void _exit(int status)
{
    pta_life_exit();
    PTA_NEXT(_exit)(status);
    __builtin_unreachable();
}

PTA_EXPORT void _Exit(int status)
{
    _exit(status);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
