#include "kernels/kernel_tester.hpp"

#include <cmath>
#include <cstdlib>

#include "base/memory.hpp"

namespace qfuse::kernels {
namespace {

int64_t case_interval() {
  const char* text = std::getenv("QFUSE_TEST_EVERY");
  return text == nullptr ? 1 : std::max(1, std::stoi(text));
}

int64_t slack_after(const Matrix& input) { return input.dtype == DType::u8 ? read_slack : 0; }

/// Whether at least a quarter of the values differ from the one before.
bool varies(const std::vector<double>& values) {
  size_t changes = 0;
  for (size_t index = 1; index < values.size(); ++index) changes += values[index] != values[index - 1] ? 1 : 0;
  return changes >= values.size() / 4;
}

testing::AssertionResult matches(const Matrix& actual, const Expected& expected) {
  for (int64_t index = 0; index < std::ssize(actual.values); ++index) {
    const double value = actual.values[index];
    const double low = expected.low.values[index];
    const double high = expected.high.values[index];
    if (std::isnan(low) ? !std::isnan(value) : !(value >= low && value <= high))
      return testing::AssertionFailure() << std::format("pixel {}, channel {} is {}, outside [{}, {}]",
                                                        index / actual.channels, index % actual.channels, value, low,
                                                        high);
  }
  return testing::AssertionSuccess();
}

}  // namespace

void KernelTest::run_case(const std::function<void(Dice&)>& check) {
  const int64_t index = cases_++;
  // Drawn, because every nth case of a nested sweep could miss whole values of its inner loop.
  const bool kept = index == 0 || Dice(~index).one_in(case_interval());
  if (!kept || HasFailure()) return;
  SCOPED_TRACE(std::format("case {}", index));
  Dice dice(index);
  check(dice);
}

void KernelTest::expect_output(Dice& dice, const PlanKernel& plan, const Operands& operands) {
  const auto& [input, addend, expected, dense] = operands;
  const auto guarded = [&](const Matrix& matrix, int64_t slack) {
    const int64_t gap = dense ? 0 : dice.one_of({0, 0, 1, 7, 64});
    return std::make_shared<GuardedRows>(matrix.dtype, matrix.rows, matrix.channels, gap, slack);
  };
  const bool adds = !addend.values.empty();
  const bool in_place = adds && addend.dtype == expected.low.dtype && dice.one_in(2);
  const auto from = guarded(input, slack_after(input));
  // An output that is the addend too needs an input's slack.
  const auto to = guarded(expected.low, in_place ? slack_after(addend) : 0);
  const auto other = adds && !in_place ? guarded(addend, slack_after(addend)) : to;
  from->write(input);
  Buffers buffers{{from->data(), from->stride()}, {to->data(), to->stride()}};
  if (adds) buffers.addend = {other->data(), other->stride()};
  SCOPED_TRACE(std::format("strides: input {}, output {}, addend {}{}", from->stride(), to->stride(),
                           buffers.addend.stride, in_place ? " in place" : ""));

  const auto run = [&](int threads) {
    to->clear();
    if (adds) other->write(addend);
    plan(from->stride(), threads)(buffers);
    return to->snapshot();
  };
  const std::vector<std::byte> alone = run(1);
  ASSERT_TRUE(matches(to->read(), expected));
  ASSERT_TRUE(to->surroundings_untouched());
  for (const int threads : {2, 16}) ASSERT_TRUE(run(threads) == alone) << threads << " threads differ from one";
  ++references_;
  varied_references_ += varies(expected.low.values) ? 1 : 0;
}

void KernelTest::TearDown() {
  if (!HasFailure() && case_interval() == 1 && references_ > 0) EXPECT_GT(varied_references_, references_ * 3 / 4);
}

Geometry random_volume(Dice& dice, bool rounds_up) {
  const auto axis = [&] {
    WindowAxis drawn{.kernel = dice.between(1, 3), .stride = dice.between(1, 2), .dilation = dice.one_of({1, 1, 2})};
    drawn.pad_begin = dice.between(0, drawn.kernel - 1);
    drawn.pad_end = dice.between(0, drawn.kernel - 1);
    drawn.input = drawn.extent() + dice.between(0, 3);
    return with_output(drawn, rounds_up);
  };
  return {dice.between(1, 2), axis(), axis(), axis()};
}

std::string describe(const Geometry& geometry) {
  const auto axis = [](const WindowAxis& a) {
    return std::format("{} to {} (kernel {}, stride {}, dilation {}, pads {} and {})", a.input, a.output, a.kernel,
                       a.stride, a.dilation, a.pad_begin, a.pad_end);
  };
  return std::format("batch {}, z {}, y {}, x {}", geometry.batch, axis(geometry.z), axis(geometry.y),
                     axis(geometry.x));
}

std::string describe(const Epilogue& epilogue) {
  std::string text = epilogue.scale.empty() ? "" : "scale, ";
  for (const auto& [kind, alpha, beta] : epilogue.stages)
    text += std::format("stage {} ({}, {}), ", static_cast<int>(kind), alpha, beta);
  if (epilogue.addend) text += std::format("addend ({}, {}), ", epilogue.addend->scale, epilogue.addend->zero_point);
  return text + std::format("store {} ({}, {})", epilogue.dtype, epilogue.output.scale, epilogue.output.zero_point);
}

}  // namespace qfuse::kernels
