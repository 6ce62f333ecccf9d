#include "ops/recurrent.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

using Names = std::span<const std::string_view>;
using Vector = std::vector<double>;

struct Activation {
  std::string_view name;
  double (*function)(double x, double alpha, double beta);
  /// The defaults, for a function that takes them.
  std::optional<double> alpha{};
  std::optional<double> beta{};

  double operator()(double x) const { return function(x, alpha.value_or(0), beta.value_or(0)); }
};

constexpr auto known_activations = std::to_array<Activation>({
    {"Affine", [](double x, double a, double b) { return a * x + b; }, 1, 0},
    {"Elu", [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }, 1},
    {"HardSigmoid", [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }, 0.2, 0.5},
    {"LeakyRelu", [](double x, double a, double) { return x < 0 ? a * x : x; }, 0.01},
    {"Relu", [](double x, double, double) { return std::max(x, 0.0); }},
    {"ScaledTanh", [](double x, double a, double b) { return a * std::tanh(b * x); }, 1, 1},
    {"Sigmoid", [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"Softplus", [](double x, double, double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"Softsign", [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"Tanh", [](double x, double, double) { return std::tanh(x); }},
    {"ThresholdedRelu", [](double x, double a, double) { return x > a ? x : 0; }, 1},
});

/// Exporters disagree on the case.
const Activation& activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& known : known_activations)
    if (std::ranges::equal(known.name, name, {}, lower, lower)) return known;
  fail("the activation '{}' is not supported", name);
}

/// Those of all directions. Each takes the next alpha and beta if it needs them.
std::vector<Activation> activations_of(const Recurrent& op, Names usual) {
  const size_t count = usual.size() * op.directions();
  // An RNN may list two whatever its direction, as ONNX's default does.
  if (op.activations && op.activations->size() != count && (count != 1 || op.activations->size() != 2))
    fail("it needs {} activations, not {}", count, op.activations->size());
  std::vector<Activation> all;
  for (size_t i = 0, alphas = 0, betas = 0; i < count; ++i) {
    Activation& next =
        all.emplace_back(activation_named(op.activations ? (*op.activations)[i] : usual[i % usual.size()]));
    if (next.alpha && op.activation_alpha && alphas < op.activation_alpha->size())
      next.alpha = (*op.activation_alpha)[alphas++];
    if (next.beta && op.activation_beta && betas < op.activation_beta->size())
      next.beta = (*op.activation_beta)[betas++];
  }
  return all;
}

std::vector<Type> infer_recurrent(const Recurrent& op, const Operands& in, int64_t gates, Names usual, int64_t states) {
  require_one_of("direction", op.direction, {"forward", "reverse", "bidirectional"});
  require(op.layout == 0 || op.layout == 1, "layout cannot be {}", op.layout);
  require(!op.clip || *op.clip > 0, "clip must be positive");
  require(in.size() <= (states == 2 ? Recurrent::peepholes : Recurrent::initial_hidden) + 1, "it has too many inputs");
  activations_of(op, usual);
  const Type& data = of_dtype(in, Recurrent::data, DType::f32);
  const Type& recurrence = in[Recurrent::recurrence_weights];
  require(data.rank() == 3 && recurrence.rank() == 3, "the data {} and the recurrence weights {} must have rank 3",
          data, recurrence);
  const Dim& steps = data.shape[op.layout];
  const Dim& batch = data.shape[1 - op.layout];
  const Dim directions = op.directions();
  const Dim hidden = op.hidden_size ? *op.hidden_size : recurrence.shape[2];
  require(hidden != 0 && data.shape[2] != 0, "it needs at least one feature and one hidden unit");
  const Dims state = op.layout == 0 ? Dims{directions, batch, hidden} : Dims{batch, directions, hidden};
  const auto check = [&](Recurrent::Input index, const Dims& shape, std::string_view role, DType dtype = DType::f32) {
    if (index < Recurrent::biases || in.has(index)) require_shape(of_dtype(in, index, dtype), shape, role);
  };
  check(Recurrent::weights, {directions, hidden * gates, data.shape[2]}, "the matrix of weights");
  check(Recurrent::recurrence_weights, {directions, hidden * gates, hidden}, "the recurrence matrix");
  check(Recurrent::biases, {directions, hidden * 2 * gates}, "the bias");
  check(Recurrent::sequence_lengths, {batch}, "the list of lengths", DType::i32);
  check(Recurrent::initial_hidden, state, "the initial hidden state");
  check(Recurrent::initial_cell, state, "the initial cell");
  check(Recurrent::peepholes, {directions, hidden * 3}, "the list of peepholes");
  std::vector<Type> outputs(1 + states, data.with_shape(state));
  outputs[0].shape.insert(outputs[0].shape.begin() + op.layout, steps);
  return outputs;
}

/// One sequence on its way through one direction.
struct Cell {
  Tensors in;
  int64_t direction;
  std::span<const Activation> activations;
  double clip;
  Vector hidden{};
  Vector memory{};

  /// The matrix of an input times a vector, plus that matrix's biases: one element for each gate of each unit.
  Vector project(Recurrent::Input input, const Vector& vector) const {
    const int64_t rows = in[input].shape()[1];
    const float* matrix = &in[input].elements<float>()[direction * rows * vector.size()];
    Vector sums = part(Recurrent::biases, 2 * direction + (input == Recurrent::weights ? 0 : 1), rows);
    for (size_t row = 0; row < sums.size(); ++row)
      sums[row] = std::transform_reduce(vector.begin(), vector.end(), matrix + row * vector.size(), sums[row]);
    return sums;
  }
  /// One of an input's equal parts, which are zero if it was left out.
  Vector part(Recurrent::Input input, int64_t index, int64_t size) const {
    if (!is_given(in, input)) return Vector(size);
    const std::span<float> elements = in[input].elements<float>().subspan(index * size, size);
    return {elements.begin(), elements.end()};
  }
  double activate(size_t index, double sum) const { return activations[index](std::clamp(sum, -clip, clip)); }
};

/// `advance` takes the projections of the step's data and of the hidden state.
void evaluate_recurrent(const Recurrent& op, Tensors in, Tensors out, Names usual,
                        const std::function<void(Cell&, const Vector& x, const Vector& h)>& advance) {
  const Shape& shape = in[Recurrent::data].shape();
  const int64_t steps = shape[op.layout];
  const int64_t batch = shape[1 - op.layout];
  const int64_t directions = op.directions();
  const int64_t units = out[1].shape()[2];
  const std::vector<Activation> activations = activations_of(op, usual);
  for (const Tensor& output : out) std::ranges::fill(output.elements<float>(), 0);
  share_out(directions * batch, steps * in[Recurrent::weights].size(), [&](Range share) {
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int64_t direction = index / batch;
      const int64_t sequence = index % batch;
      const int64_t length = is_given(in, Recurrent::sequence_lengths)
                                 ? in[Recurrent::sequence_lengths].elements<int32_t>()[sequence]
                                 : steps;
      require(length >= 0 && length <= steps, "a sequence of {} steps cannot have a length of {}", steps, length);
      if (length == 0) continue;
      const auto store = [&](const Vector& state, size_t output, int64_t row) {
        std::ranges::copy(state, out[output].elements<float>().begin() + row * units);
      };
      const int64_t state = op.layout == 0 ? index : sequence * directions + direction;
      Cell cell{in, direction, std::span(activations).subspan(direction * usual.size()),
                op.clip.value_or(std::numeric_limits<float>::infinity())};
      cell.hidden = cell.part(Recurrent::initial_hidden, state, units);
      cell.memory = cell.part(Recurrent::initial_cell, state, units);
      for (int64_t done = 0; done < length; ++done) {
        const int64_t step = op.runs_backward(direction) ? length - 1 - done : done;
        const int64_t row = op.layout == 0 ? step * batch + sequence : sequence * steps + step;
        advance(cell, cell.project(Recurrent::weights, cell.part(Recurrent::data, row, shape[2])),
                cell.project(Recurrent::recurrence_weights, cell.hidden));
        store(cell.hidden, 0, op.layout == 0 ? step * directions * batch + index : row * directions + direction);
      }
      store(cell.hidden, 1, state);
      if (out.size() > 2) store(cell.memory, 2, state);
    }
  });
}

}  // namespace

bool Recurrent::uses(Names wanted, Names usual) const {
  const std::vector<Activation> all = activations_of(*this, usual);
  for (size_t i = 0; i < all.size(); ++i)
    if (all[i].name != wanted[i % wanted.size()]) return false;
  return true;
}

Dim Recurrent::multiply_adds(const Operands& in, const Type& /*output*/) const {
  return in[data].shape[0] * in[data].shape[1] * (product(in[weights].shape) + product(in[recurrence_weights].shape));
}

std::vector<Type> RNN::infer(const Operands& in) const {
  return infer_recurrent(*this, in, gates, usual_activations, 1);
}

void RNN::evaluate(Tensors in, Tensors out) const {
  evaluate_recurrent(*this, in, out, usual_activations, [](Cell& cell, const Vector& x, const Vector& h) {
    for (size_t i = 0; i < cell.hidden.size(); ++i) cell.hidden[i] = cell.activate(0, x[i] + h[i]);
  });
}

std::vector<Type> GRU::infer(const Operands& in) const {
  return infer_recurrent(*this, in, gates, usual_activations, 1);
}

void GRU::evaluate(Tensors in, Tensors out) const {
  evaluate_recurrent(*this, in, out, usual_activations, [&](Cell& cell, const Vector& x, const Vector& h) {
    const size_t units = cell.hidden.size();
    Vector reset = linear_before_reset != 0 ? Vector(h.begin() + 2 * units, h.end()) : cell.hidden;
    for (size_t i = 0; i < units; ++i) reset[i] *= cell.activate(0, x[units + i] + h[units + i]);
    if (linear_before_reset == 0) reset = cell.project(recurrence_weights, reset);
    const std::span<const double> recalled = std::span(reset).last(units);
    for (size_t i = 0; i < units; ++i) {
      const double update = cell.activate(0, x[i] + h[i]);
      cell.hidden[i] = (1 - update) * cell.activate(1, x[2 * units + i] + recalled[i]) + update * cell.hidden[i];
    }
  });
}

std::vector<Type> LSTM::infer(const Operands& in) const {
  return infer_recurrent(*this, in, gates, usual_activations, 2);
}

void LSTM::evaluate(Tensors in, Tensors out) const {
  evaluate_recurrent(*this, in, out, usual_activations, [&](Cell& cell, const Vector& x, const Vector& h) {
    const int64_t units = std::ssize(cell.hidden);
    const Vector peephole = cell.part(peepholes, cell.direction, 3 * units);
    for (int64_t i = 0; i < units; ++i) {
      double& memory = cell.memory[i];
      const auto gate = [&](int64_t at) { return cell.activate(0, x[at] + h[at] + peephole[at] * memory); };
      const double input = gate(i);
      const double forget = input_forget != 0 ? 1 - input : gate(2 * units + i);
      memory = forget * memory + input * cell.activate(1, x[3 * units + i] + h[3 * units + i]);
      cell.hidden[i] = gate(units + i) * cell.activations[2](memory);
    }
  });
}

}  // namespace qfuse::ops
