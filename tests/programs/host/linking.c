#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <locale.h>

#include "tests/programs/host/cases.h"

static void say_where(const char *symbol)
{
    Dl_info where;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    printf("%s: %s\n", symbol,
           address && dladdr(address, &where) ? basename(where.dli_fname) : "nowhere");
}

/* Names that the agent's libraries use too. */
void *json_object(void)
{
    abort();
}

void *json_object_get(void)
{
    abort();
}

void *json_object_iter_next(void)
{
    abort();
}

void *MHD_start_daemon(void)
{
    abort();
}

CASE(has_names_of_its_own)
{
    work_before();
    meet("ask_everything");
    static const char *const names[] = { "_Unwind_RaiseException",
                                         "backtrace",
                                         "json_array",
                                         "malloc",
                                         "elf_begin",
                                         "deflate",
                                         "getenv" };
    for (size_t i = 0; i < PTA_COUNT(names); i++)
        say_where(names[i]);
    CHECK(dlsym(RTLD_DEFAULT, "malloc") && !dlerror());
}

static int count_object(struct dl_phdr_info *object, size_t size, void *count)
{
    (void)object, (void)size;
    ++*(int *)count;
    return 0;
}

static void *throw_and_load(void *unused)
{
    for (int i = 0; i < rounds(30); i++) {
        void *plugin = dlopen("libhost_throwing_plugin.so", RTLD_NOW), *frames[8];
        CHECK(plugin);
        int (*throw_and_catch)(int) = (int (*)(int))dlsym(plugin, "throw_and_catch");
        int objects = 0;
        CHECK(throw_and_catch(20) == 20 && backtrace(frames, 8) > 1);
        dl_iterate_phdr(count_object, &objects);
        CHECK(objects > 0 && dlclose(plugin) == 0);
    }
    return unused;
}

CASE(throws_on_many_threads)
{
    work_before();
    pthread_t threads[16];
    for (size_t i = 0; i < PTA_COUNT(threads); i++)
        threads[i] = spawn(throw_and_load, NULL);
    for (size_t i = 0; i < PTA_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    void *plugin = dlopen("libhost_throwing_plugin.so", RTLD_NOW | RTLD_GLOBAL);
    printf("destructors run by cancelling: %d\n",
           ((int (*)(void))dlsym(plugin, "cancel_thread"))());
    say_where("_Unwind_RaiseException");
    work_after();
}

CASE(writes_commas)
{
    CHECK(setlocale(LC_NUMERIC, "de_DE"));
    work_before();
    meet("read_numbers");
    printf("%.1f %s\n", 1.5, setlocale(LC_NUMERIC, NULL));
}
