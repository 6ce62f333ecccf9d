#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "base/cpu.hpp"
#include "kernels/random_cases.hpp"
#include "kernels/reference.hpp"

namespace qfuse::kernels {

struct Operands {
  const Matrix& input;
  const Matrix& addend;
  const Expected& expected;
  /// For a kernel that takes no strides.
  bool dense = false;
};

using PlanKernel = std::function<Kernel(int64_t input_stride, int threads)>;

/// Runs kernels of one instruction set against their references.
class KernelTest : public testing::TestWithParam<Isa> {
 protected:
  /// Runs `check` with dice of its own, so that a case is the same whichever others run. QFUSE_TEST_EVERY=n keeps one
  /// case in n, for emulators. A test stops at its first failed case.
  void run_case(const std::function<void(Dice&)>& check);

  /// Lays the operands out at random, and runs the kernel as planned for one, two and many threads.
  void expect_output(Dice& dice, const PlanKernel& plan, const Operands& operands);

  /// A reference that is mostly saturated would hide wrong sums.
  void TearDown() override;

 private:
  int64_t cases_ = 0;
  int64_t references_ = 0;
  int64_t varied_references_ = 0;
};

/// Three short axes with any stride, dilation and padding.
Geometry random_volume(Dice& dice, bool rounds_up = false);

std::string describe(const Geometry& geometry);
std::string describe(const Epilogue& epilogue);

}  // namespace qfuse::kernels

#define INSTANTIATE_FOR_EACH_ISA(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(Each, suite, testing::ValuesIn(supported_isas()), \
                           [](const auto& info) { return std::string(to_string(info.param)); })
