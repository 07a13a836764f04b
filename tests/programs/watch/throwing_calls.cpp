// For each line of input: 50 calls that throw and 50 that return, with long pauses between.
#include <cstdio>
#include <unistd.h>

#include "ptagent/spans.h"

namespace shop
{
__attribute__((noipa)) int checkout(int basket)
{
    if (basket % 2 == 0)
        throw basket;
    return basket;
}
} // namespace shop

int main()
{
    for (char line[16]; std::fgets(line, sizeof line, stdin); std::fflush(stdout)) {
        for (int i = 0; i < 100; i++) {
            try {
                shop::checkout(i);
            } catch (int) {
                usleep(i == 50 ? 300000 : 100);
            }
        }
        std::puts("done");
    }
}
