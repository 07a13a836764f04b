/* model_client PATTERN: runs the checks whose names match, and fails if none does. */
#include "tests/programs/model/checks.h"

#include <fnmatch.h>

static struct CMUnitTest checks[64];
static size_t check_count;

void register_check(const char *name, CMUnitTestFunction function)
{
    checks[check_count++] = (struct CMUnitTest){ .name = name, .test_func = function };
}

int main(int argc, char **argv)
{
    size_t chosen = 0;
    for (size_t i = 0; argc == 2 && i < check_count; i++)
        if (fnmatch(argv[1], checks[i].name, 0) == 0)
            checks[chosen++] = checks[i];
    return chosen ? _cmocka_run_group_tests(argv[1], checks, chosen, NULL, NULL) : 2;
}
