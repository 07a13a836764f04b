#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "agent/core/bell.h"
#include "agent/core/place.h"
#include "agent/stub/stub.h"
#include "decode/base/now.h"

#define REINSTALL "install ptagent again, with the libraries it needs"
/* Loading takes milliseconds. The limit is for a fork that holds a lock which loading needs. */
#define FORK_PATIENCE (5 * PTA_SECOND)

const struct pta_runtime *_Atomic pta_stub_runtime;

static char given_path[PTA_PATH_SIZE], folder[PTA_PATH_SIZE];
static _Atomic enum {
    RESTING,
    ASKING,
    LOADING
} loader;
static _Atomic uint32_t loader_bell;
static _Atomic bool awaits_lock;
static struct pta_error outcome;

void pta_load_locate(const char *core_path)
{
    snprintf(given_path, sizeof given_path, "%s", core_path);
    Dl_info self;
    if (given_path[0] || !dladdr(folder, &self))
        return;
    /* Now, because the host may change its directory before the core is loaded. */
    char here[PTA_PATH_SIZE] = "";
    if (self.dli_fname[0] != '/' && !getcwd(here, sizeof here))
        return;
    const char *slash = strrchr(self.dli_fname, '/');
    int length = slash ? (int)(slash - self.dli_fname) : 0;
    if (snprintf(folder, sizeof folder, "%s%s%.*s", here, here[0] ? "/" : "", length,
                 self.dli_fname) >= (int)sizeof folder)
        folder[0] = '\0';
}

static void *open_core(void)
{
    char found[PTA_PATH_SIZE + 64];
    pta_core_path(found, sizeof found, folder, (int)strlen(folder));
    /* In a namespace of its own, no symbol of the core's binds to the host's, nor the reverse. */
    return dlmopen(LM_ID_NEWLM, given_path[0] ? given_path : found, RTLD_NOW | RTLD_LOCAL);
}

static int load(struct pta_error *error)
{
    void *core = open_core();
    if (!core)
        return pta_fail(error, ELIBACC, REINSTALL, "%s", dlerror());
    const struct pta_runtime *runtime = dlsym(core, PTA_RUNTIME_SYMBOL);
    bool matches = runtime && runtime->link_size == sizeof(struct pta_link);
    int result = matches ? runtime->seal() : -ELIBBAD;
    if (result < 0) {
        dlclose(core);
        return matches
                   ? pta_fail_memory(error)
                   : pta_fail(error, ELIBBAD, REINSTALL, PTA_CORE_NAME " is of another version");
    }
    pta_stub_runtime = runtime;
    return 0;
}

/* A child forked during the load would inherit the loader's lists half made, so forks wait for it.
 * But a plugin's constructor may fork while it holds the loader's lock, so that lock must be ours
 * before we keep any fork waiting. dlsym holds it while it runs a resolver: hence this one. */
static void (*load_with_loader_locked(void))(void)
{
    if (!pta_threads_is_own(gettid()))
        return NULL;
    awaits_lock = false;
    loader = ASKING;
    if (ptagent_owner.forks == 0 && pta_stub_link.stop != PTA_STOP_FINAL) {
        loader = LOADING;
        outcome.code = -load(&outcome);
    }
    loader = RESTING;
    pta_bell_ring(&loader_bell);
    return NULL;
}

PTA_EXPORT void ptagent_loader_gate(void) __attribute__((ifunc("load_with_loader_locked")));

int pta_load(struct pta_error *error)
{
    if (pta_stub_runtime)
        return 0;
    outcome.code = EAGAIN;
    awaits_lock = true;
    (void)!dlsym(RTLD_DEFAULT, "ptagent_loader_gate");
    awaits_lock = false;
    *error = outcome;
    return -outcome.code;
}

bool pta_load_awaits_lock(void)
{
    return awaits_lock;
}

void pta_load_hold(void)
{
    ptagent_owner.forks++;
    if (loader == RESTING)
        return;
    uint64_t deadline = pta_now_ns() + FORK_PATIENCE;
    for (uint32_t seen; seen = loader_bell, loader != RESTING && pta_now_ns() < deadline;)
        pta_bell_wait(&loader_bell, seen, deadline);
}

void pta_load_release(void)
{
    ptagent_owner.forks--;
}

bool pta_load_reset(void)
{
    ptagent_owner.forks = 0;
    awaits_lock = false;
    return atomic_exchange(&loader, RESTING) != LOADING;
}
