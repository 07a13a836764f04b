#include "agent/stub/next.h"

#include <dlfcn.h>

struct pta_next pta_next;

void pta_next_find(void)
{
#define FIND(name) pta_next.next_##name = (__typeof__(&(name)))dlsym(RTLD_NEXT, #name);
    PTA_EACH_NEXT(FIND)
}
