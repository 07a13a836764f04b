// For each line of input: 50 calls that throw and 50 that return, with long pauses between. Prints
// the ns that those which returned took together.
#include <chrono>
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
        std::chrono::nanoseconds total{ 0 };
        for (int i = 0; i < 100; i++) {
            try {
                auto start = std::chrono::steady_clock::now();
                shop::checkout(i);
                total += std::chrono::steady_clock::now() - start;
            } catch (int) {
                usleep(i == 50 ? 300000 : 100);
            }
        }
        std::printf("%ld\n", total.count());
    }
}
