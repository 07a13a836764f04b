/* What the core's libraries get in place of functions that would reach into the host. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "agent/runtime/internal.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

/* A library loaded later, as libdw would load debuginfod's, would be outside the image. */
PTA_OVERRIDE void *dlopen(const char *path, int mode)
{
    (void)path, (void)mode;
    return NULL;
}

/* The host's libc must know every thread, for fork and set*id. */
PTA_OVERRIDE int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                void *(*run)(void *), void *argument)
{
    (void)attributes;
    return pta_runtime_link ? abs(pta_runtime_link->start_thread(thread, "ptagent", run, argument))
                            : EAGAIN;
}

PTA_OVERRIDE int pthread_join(pthread_t thread, void **result)
{
    pta_runtime_link->join_thread(thread);
    if (result)
        *result = NULL;
    return 0;
}

/* Both libcs would number their keys from 0, and keep the values in the same place. */
PTA_OVERRIDE int pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
{
    (void)key, (void)destructor;
    return EAGAIN;
}

/* libunwind tries this as it starts, for local unwinding, which the agent doesn't use. systemd's
 * @system-service kills for it. */
// NOLINTNEXTLINE(readability-non-const-parameter)
PTA_OVERRIDE int mincore(void *start, size_t size, unsigned char *pages)
{
    (void)start, (void)size, (void)pages;
    errno = ENOSYS;
    return -1;
}

/* write faults as harmlessly as process_vm_readv does, and every filter allows it. */
static ssize_t read_through_pipe(char *to, const char *from, size_t size)
{
    int ends[2];
    if (pipe2(ends, O_NONBLOCK) != 0)
        return -1;
    size_t done = 0;
    for (ssize_t part = 0; done < size; done += (size_t)part) {
        part = write(ends[1], from + done, size - done);
        if (part <= 0 || read(ends[0], to + done, (size_t)part) != part)
            break;
    }
    close(ends[0]);
    close(ends[1]);
    return done || !size ? (ssize_t)done : -1;
}

/* The core reads this process's memory so, one range at a time. Hardened services forbid it. */
ssize_t process_vm_readv(pid_t pid, const struct iovec *to, unsigned long to_count,
                         const struct iovec *from, unsigned long from_count, unsigned long flags)
{
    if (pta_runtime_link->may_call(SYS_process_vm_readv)) {
        long size = syscall(SYS_process_vm_readv, pid, to, to_count, from, from_count, flags);
        if (size >= 0 || errno == EFAULT)
            return size;
    }
    return read_through_pipe(to->iov_base, from->iov_base, from->iov_len);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* libmicrohttpd brings GnuTLS, which the agent never uses. Left alone, it would read its
 * configuration, ask for entropy and build tables in every process. */
PTA_OVERRIDE int _gnutls_global_init_skip(void)
{
    return 1;
}

PTA_OVERRIDE int gnutls_global_init(void)
{
    return 0;
}
