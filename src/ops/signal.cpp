#include "ops/signal.hpp"

#include <cmath>
#include <complex>
#include <numbers>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

using Complex = std::complex<double>;

/// Without the standard product's care for infinities, which costs a call.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// Cooley and Tukey's algorithm, which splits a length by its smallest factor.
class Fourier {
 public:
  Fourier(int64_t length, bool inverse) : roots_(length), parts_(length) {
    const double turn = (inverse ? 2 : -2) * std::numbers::pi;
    for (int64_t i = 0; i < length; ++i)
      roots_[i] = std::polar(1.0, turn * static_cast<double>(i) / static_cast<double>(length));
    for (int64_t count = length, radix = 2; levels_.empty() || count > 1; count /= radix) {
      while (radix * radix <= count && count % radix != 0) ++radix;
      if (radix * radix > count) radix = count;
      levels_.push_back({radix, count / radix, length / count});
    }
  }

  void transform(const Complex* from, Complex* to, size_t level = 0) {
    const auto [radix, rest, stride] = levels_[level];
    for (int64_t part = 0; part < radix; ++part) {
      if (rest == 1)
        to[part] = from[part * stride];
      else
        transform(from + part * stride, to + part * rest, level + 1);
    }
    for (int64_t first = 0; first < rest; ++first) {
      if (radix == 2) {
        const Complex odd = times(to[first + rest], roots_[first * stride]);
        to[first + rest] = to[first] - odd;
        to[first] += odd;
        continue;
      }
      for (int64_t part = 0; part < radix; ++part) parts_[part] = to[first + part * rest];
      for (int64_t bin = first; bin < radix * rest; bin += rest) {
        Complex sum = parts_[0];
        for (int64_t part = 1, root = 0; part < radix; ++part) {
          root += bin * stride;
          if (root >= std::ssize(roots_)) root -= std::ssize(roots_);
          sum += times(parts_[part], roots_[root]);
        }
        to[bin] = sum;
      }
    }
  }

 private:
  /// Joins `radix` transforms of `rest` elements each into that of every `stride`th element.
  struct Level {
    int64_t radix;
    int64_t rest;
    int64_t stride;
  };

  std::vector<Level> levels_;
  std::vector<Complex> roots_;
  std::vector<Complex> parts_;
};

int64_t signal_axis(int64_t given, int64_t rank) {
  const int64_t axis = normalize_axis(given, rank);
  require(axis < rank - 1, "the last axis holds the parts of a number, and cannot be transformed");
  return axis;
}

Dim one_size(const Operands& in, int64_t index, std::string_view role) {
  require_one_element(integers(in, index), role);
  const Dim size = in.sizes(index).at(0);
  require(!size.is_constant() || size.value() > 0, "{} cannot be {}", role, size);
  return size;
}

}  // namespace

Type DFT::infer(const Operands& in) const {
  Type type = floats(in, 0);
  require(type.rank() >= 2 && (!never_equal(type.shape.back(), 1) || !never_equal(type.shape.back(), 2)),
          "the last size of {} must be 1 or 2", type);
  const std::optional<Dim> given = in.has(1) ? std::optional(one_size(in, 1, "the length")) : std::nullopt;
  if (in.has(2)) require_one_element(in[2], "the axis");
  Dim& size = type.shape[signal_axis(in.has(2) ? in.integers(2).at(0) : -2, type.rank())];
  const bool gives_reals = inverse != 0 && onesided != 0;
  size = given.value_or(gives_reals ? (size - 1) * 2 : size);
  require(!size.is_constant() || size.value() > 0, "the signal is too short");
  if (onesided != 0 && inverse == 0) size = floor_div(size, Dim(2)) + 1;
  type.shape.back() = gives_reals ? 1 : 2;
  return type;
}

void DFT::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const int64_t axis = signal_axis(is_given(in, 2) ? in[2].to_vector<int64_t>()[0] : -2, in[0].rank());
  const auto lines_of = [&](const Tensor& tensor) {
    return Lines({tensor.shape().begin(), tensor.shape().end() - 1}, axis);
  };
  const Lines from = lines_of(in[0]);
  const Lines to = lines_of(out[0]);
  const int64_t from_parts = in[0].shape().back();
  const int64_t to_parts = out[0].shape().back();
  const int64_t length = inverse != 0 ? to.length : is_given(in, 1) ? in[1].to_vector<int64_t>()[0] : from.length;
  const Tensor signals = converted(in[0], DType::f64);
  const Tensor results(DType::f64, out[0].shape());
  const double scale = inverse != 0 ? 1 / static_cast<double>(length) : 1;
  share_out(to.count(), 8 * length, [&](Range lines) {
    Fourier fourier(length, inverse != 0);
    std::vector<Complex> signal(length);
    std::vector<Complex> spectrum(length);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      for (int64_t i = 0, start = from.start(line); i < std::min(length, from.length); ++i) {
        const double* number = &signals.elements<double>()[(start + i * from.width) * from_parts];
        signal[i] = {number[0], from_parts == 2 ? number[1] : 0};
      }
      for (int64_t i = length / 2 + 1; to_parts == 1 && i < length; ++i) signal[i] = std::conj(signal[length - i]);
      fourier.transform(signal.data(), spectrum.data());
      for (int64_t i = 0, start = to.start(line); i < to.length; ++i) {
        double* number = &results.elements<double>()[(start + i * to.width) * to_parts];
        number[0] = spectrum[i].real() * scale;
        if (to_parts == 2) number[1] = spectrum[i].imag() * scale;
      }
    }
  });
  copy_dense(converted(results, out[0].dtype()), out[0]);
}

Type MelWeightMatrix::infer(const Operands& in) const {
  require_one_element(integers(in, 2), "the sample rate");
  for (const int64_t index : {3, 4}) require_one_element(floats(in, index), "a frequency");
  const Dim filters = one_size(in, 0, "the number of filters");
  return {dtype_from_onnx(output_datatype), {floor_div(one_size(in, 1, "the length"), Dim(2)) + 1, filters}};
}

void MelWeightMatrix::evaluate(Tensors in, Tensors out) const {
  const auto number = [&](int64_t index) { return in[index].to_vector<double>()[0]; };
  const int64_t bins = out[0].shape()[0];
  const int64_t filters = out[0].shape()[1];
  // The corners are evenly spaced in log(1 + hertz / 700).
  const double lowest = std::log1p(number(3) / 700);
  const double step = (std::log1p(number(4) / 700) - lowest) / static_cast<double>(filters + 2);
  const auto corner = [&](int64_t index) {
    const double hertz = 700 * std::expm1(lowest + step * static_cast<double>(index));
    const double bin = std::floor((number(1) + 1) * hertz / number(2));
    require(bin >= 0 && bin <= static_cast<double>(bins), "{} Hz is not within half of the sample rate", hertz);
    return bin;
  };
  const Tensor weights = Tensor::zeros(DType::f64, out[0].shape());
  for (int64_t filter = 0; filter < filters; ++filter) {
    const double left = corner(filter);
    const double peak = corner(filter + 1);
    const double right = corner(filter + 2);
    for (int64_t index = 0; index < bins; ++index) {
      const auto bin = static_cast<double>(index);
      const double height = bin < peak ? (bin - left) / (peak - left) : (right - bin) / (right - peak);
      weights.elements<double>()[index * filters + filter] = bin == peak ? 1 : std::max(height, 0.0);
    }
  }
  copy_dense(converted(weights, out[0].dtype()), out[0]);
}

}  // namespace qfuse::ops
