#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace qfuse {

/// Random choices that are the same with every standard library, whose distributions are not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// Both bounds are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  float real(float low, float high) { return low + (high - low) * static_cast<float>(engine_() >> 40) * 0x1p-24F; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace qfuse
