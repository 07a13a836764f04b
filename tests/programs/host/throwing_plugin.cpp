// C++ in a C program: it must unwind with libgcc, whatever the agent has loaded.
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

namespace
{
struct Counter {
    int &count;
    ~Counter()
    {
        count++;
    }
};

void *wait_to_be_cancelled(void *count)
{
    [[maybe_unused]] Counter counter{ *static_cast<int *>(count) };
    for (;;)
        pause();
}
} // namespace

extern "C" int throw_and_catch(int times)
{
    int unwound = 0;
    for (int i = 0; i < times; i++) {
        try {
            [[maybe_unused]] Counter counter{ unwound };
            throw std::runtime_error("thrown");
        } catch (const std::runtime_error &) {
            continue;
        }
    }
    return unwound;
}

extern "C" int cancel_thread()
{
    int unwound = 0;
    pthread_t thread;
    pthread_create(&thread, nullptr, wait_to_be_cancelled, &unwound);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    return unwound;
}
