// Throws on many threads until a file named "stop" exists, then counts what was destroyed.
#include <atomic>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <thread>
#include <vector>

static std::atomic<long> alive;

struct Counted {
    Counted()
    {
        alive++;
    }
    ~Counted()
    {
        alive--;
    }
};

[[gnu::noinline]] static int descend(int depth)
{
    Counted counted;
    if (depth == 0)
        throw std::runtime_error("bottom");
    return descend(depth - 1) + 1;
}

static void keep_throwing()
{
    do {
        try {
            descend(20);
        } catch (const std::runtime_error &) {
            continue;
        }
        std::abort();
    } while (!std::filesystem::exists("stop"));
}

int main()
{
    std::vector<std::thread> threads(8);
    for (auto &thread : threads)
        thread = std::thread(keep_throwing);
    for (auto &thread : threads)
        thread.join();
    std::cout << "alive: " << alive << '\n';
}
