#include <cxxabi.h>

#include <exception>

// GCC 14 calls this when an exception leaves a noexcept function; older releases of libstdc++ don't have it.
extern "C" [[noreturn, gnu::visibility("default")]] void __cxa_call_terminate(void* exception) noexcept {
  // Catching it first lets the terminate handler say which exception it was.
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
