#pragma once

#include <exception>
#include <new>

#include "base/error.hpp"

namespace qfuse {

/// Runs `work`, and turns what libraries throw into Error. To pass through, throw what is not a std::exception.
template <class Work>
decltype(auto) with_plain_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error("out of memory");
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace qfuse
