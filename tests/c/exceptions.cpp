// The C++ half of callbacks.c.
#include <stdexcept>

extern "C" void throw_exception() { throw std::runtime_error("thrown by a callback"); }

extern "C" void catch_exceptions(void (*body)())
{
    try {
        body();
    } catch (...) {
    }
}
