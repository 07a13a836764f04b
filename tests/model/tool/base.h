/* What every part of the tool uses. There is no libc here, only its headers.
 *
 * Threads: Valgrind runs one thread at a time, so nothing in the tool takes a lock. */
#pragma once

#include "tests/model/profiles.h"
#include "tests/model/settings.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>

#include <pub_tool_basics.h>

#include <pub_tool_aspacemgr.h>
#include <pub_tool_libcassert.h>
#include <pub_tool_libcbase.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_mallocfree.h>
#include <pub_tool_vki.h>

#define NS_PER_SECOND 1000000000ULL
#define PAGE 4096UL
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

extern struct settings settings;
extern struct profile profile;

/* A real system call, unseen by Valgrind. Failure is a negative errno. */
#define KERNEL(name, ...) kernel_call(SYS_##name, (const uint64_t[6]){ __VA_ARGS__ })
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))
long kernel_call(long number, const uint64_t arguments[6]);

void *allocate(size_t size); /* zeroed; release with VG_(free) */
bool client_can_read(uint64_t address, size_t size);
bool client_can_write(uint64_t address, size_t size);
/* Copies a string of the program's; false if it is unreadable or too long. */
bool client_string(char *text, size_t capacity, uint64_t address);
/* Visits each executable mapping of a file. */
void client_code_files(void (*visit)(const NSegment *segment, void *context), void *context);
/* The same sequence in every run. */
uint32_t random_below(uint32_t bound);
/* Says that the program asked for something that the model lacks; returns -EOPNOTSUPP. */
int not_modelled(const char *what);

/* Output files have descriptors that the program cannot see. Failure ends the run. */
int output_open(const char *path, int flags);
void output_write(int fd, const void *bytes, size_t size);
