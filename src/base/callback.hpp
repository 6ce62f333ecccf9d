#pragma once

#include <type_traits>

namespace qfuse {

/// Refers to a function object, which must outlive it. Unlike std::function, it never allocates.
template <class Argument>
class Callback {
 public:
  Callback() = default;
  template <class Function>
    requires std::is_invocable_v<const Function&, Argument> && (!std::is_same_v<Function, Callback>)
  explicit Callback(const Function& function)
      : function_(&function),
        call_([](const void* erased, Argument argument) { (*static_cast<const Function*>(erased))(argument); }) {}

  explicit operator bool() const { return call_ != nullptr; }
  void operator()(Argument argument) const { call_(function_, argument); }

 private:
  const void* function_ = nullptr;
  void (*call_)(const void*, Argument) = nullptr;
};

}  // namespace qfuse
