/* An exec ends the agent's threads unannounced, so the agent first hands over what it recorded.
 * glibc's variants reach execve by a private way, so each has to be here. */
#include <stdarg.h>

#include "agent/stub/next.h"
#include "agent/stub/stub.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

#define INTERPOSE(name, parameters, arguments) \
    PTA_EXPORT int name parameters             \
    {                                          \
        pta_life_flush();                      \
        return PTA_NEXT(name) arguments;       \
    }

typedef char *const *words;

INTERPOSE(execve, (const char *path, words argv, words envp), (path, argv, envp))
INTERPOSE(execv, (const char *path, words argv), (path, argv))
INTERPOSE(execvp, (const char *name, words argv), (name, argv))
INTERPOSE(execvpe, (const char *name, words argv, words envp), (name, argv, envp))
INTERPOSE(fexecve, (int file, words argv, words envp), (file, argv, envp))
INTERPOSE(execveat, (int folder, const char *path, words argv, words envp, int flags),
          (folder, path, argv, envp, flags))

static int exec_list(int (*exec)(const char *, words, words), const char *path, const char *first,
                     va_list rest, bool has_environment)
{
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char *word = first; word; word = va_arg(counting, const char *))
        count++;
    va_end(counting);
    const char *argv[count];
    for (size_t i = 0; i < count; i++)
        argv[i] = i ? va_arg(rest, const char *) : first;
    return exec(path, (words)argv, has_environment ? va_arg(rest, words) : environ);
}

#define INTERPOSE_LIST(name, exec, has_environment)                       \
    PTA_EXPORT int name(const char *path, const char *first, ...)         \
    {                                                                     \
        va_list rest;                                                     \
        va_start(rest, first);                                            \
        int result = exec_list(exec, path, first, rest, has_environment); \
        va_end(rest);                                                     \
        return result;                                                    \
    }

INTERPOSE_LIST(execl, execve, false)
INTERPOSE_LIST(execle, execve, true)
INTERPOSE_LIST(execlp, execvpe, false)

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
