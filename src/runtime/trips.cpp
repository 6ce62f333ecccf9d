#include "runtime/trips.hpp"

#include "base/interruption.hpp"
#include "base/strided.hpp"
#include "graph/copying.hpp"
#include "ops/control.hpp"

namespace qfuse {
namespace {

/// The types of the node's outputs for these inputs. It checks them too.
std::vector<Fact> infer_for(const Node& node, Tensors inputs) {
  std::vector<Fact> facts(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (node.inputs[i]) facts[i] = node.inputs[i]->type.is_sequence ? Fact{node.inputs[i]->type} : Fact::of(inputs[i]);
  return node.op.infer(operands_of(node, facts));
}

/// Without a trip, the carried values stay as they are, and the stacks are empty and as wide as inference can tell.
std::vector<Tensor> without_trips(const Node& node, Tensors inputs, Tensors carried) {
  std::vector<Tensor> outputs;
  for (const Tensor& value : carried) outputs.push_back(own_copy(value, node.outputs[outputs.size()]->type));
  if (outputs.size() == node.outputs.size()) return outputs;
  const std::vector<Fact> facts = infer_for(node, inputs);
  for (const Fact& stack : std::span(facts).subspan(carried.size())) {
    Shape shape(stack.type.has_rank ? 0 : 1);
    for (const Dim& size : stack.type.shape) shape.push_back(size.is_constant() ? size.value() : 0);
    outputs.emplace_back(stack.type.dtype, std::move(shape));
  }
  return outputs;
}

/// What one output of the body gave on each trip.
class Stack {
 public:
  void push(const Tensor& part) {
    if (count_++ == 0) first_ = part;
    require(part.shape() == first_.shape(), "a stacked output is {} on the first trip, but {} on a later one", first_,
            part);
    bytes_.insert(bytes_.end(), part.data(), part.data() + part.byte_size());
  }

  Tensor along(int64_t axis, bool backwards) const {
    Shape shape = first_.shape();
    shape.insert(shape.begin(), count_);
    Layout layout = Layout::dense(shape);
    if (backwards) layout = layout.sliced(0, count_ - 1, count_, -1);
    AxisOrder order = row_major(layout.rank());
    std::rotate(order.begin(), order.begin() + 1, order.begin() + 1 + normalize_axis(axis, layout.rank()));
    return gather_elements(Tensor::borrow(first_.dtype(), shape, bytes_.data()), layout.transposed(order));
  }

 private:
  Tensor first_;
  int64_t count_ = 0;
  std::vector<std::byte> bytes_;
};

/// Takes one trip. The carried values among `taken` are replaced by the next ones.
std::vector<Tensor> take_trip(const Body& body, Tensors taken, std::span<Tensor> carried, std::span<Stack> stacks) {
  std::vector<Tensor> given = body(taken);
  const std::span<Tensor> stacked = std::span(given).last(stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(stacked[i]);
  std::ranges::move(std::span(given).last(carried.size() + stacks.size()).first(carried.size()), carried.begin());
  return given;
}

Tensor slice_of(const Tensor& whole, int64_t axis, int64_t position) {
  Layout layout = Layout::dense(whole.shape()).sliced(axis, position, 1);
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return gather_elements(whole, layout);
}

template <class T>
T only_element(const Tensor& tensor, std::string_view role) {
  require(tensor.size() == 1, "{} must have one element, but is {}", role, tensor);
  return tensor.elements<T>()[0];
}

}  // namespace

bool condition_of(const Tensor& tensor) { return only_element<bool>(tensor, "the condition"); }

std::vector<Tensor> run_loop(const Node& node, Tensors inputs, const Body& body) {
  const Graph& graph = *node.op.revealed().as<ops::Loop>()->body;
  const int64_t most = inputs[0] ? only_element<int64_t>(inputs[0], "the number of trips") : INT64_MAX;
  std::vector<Tensor> taken(inputs.begin(), inputs.end());
  const auto carried = std::span(taken).first(graph.own_inputs).subspan(ops::Loop::first_carried);
  if (most <= 0 || (inputs[1] && !condition_of(inputs[1]))) return without_trips(node, inputs, carried);

  taken[0] = Tensor(DType::i64, to_shape(graph.inputs()[0]->type.shape));
  taken[1] = Tensor::of(to_shape(graph.inputs()[1]->type.shape), std::vector{true});
  std::vector<Stack> stacks(node.outputs.size() - carried.size());
  Interruptible work;
  for (int64_t trip = 0; trip < most; ++trip) {
    work.poll();
    taken[0].elements<int64_t>()[0] = trip;
    if (!condition_of(take_trip(body, taken, carried, stacks)[0])) break;
  }
  std::vector<Tensor> outputs(carried.begin(), carried.end());
  for (const Stack& stack : stacks) outputs.push_back(stack.along(0, false));
  return outputs;
}

std::vector<Tensor> run_scan(const Node& node, Tensors inputs, const Body& body) {
  using ops::Scan;
  const Scan& scan = *node.op.revealed().as<Scan>();
  std::vector<Tensor> taken(inputs.begin(), inputs.end());
  const std::span<Tensor> carried = std::span(taken).first(scan.carried());
  const Tensors scanned = inputs.subspan(carried.size(), scan.num_scan_inputs);
  std::vector<int64_t> axes;
  for (const Tensor& whole : scanned) {
    axes.push_back(normalize_axis(Scan::entry(scan.scan_input_axes, std::ssize(axes)), whole.rank()));
    require(whole.shape()[axes.back()] == scanned[0].shape()[axes[0]], "the scanned inputs have the lengths {} and {}",
            scanned[0].shape()[axes[0]], whole.shape()[axes.back()]);
  }
  const int64_t trips = scanned[0].shape()[axes[0]];
  if (trips == 0) return without_trips(node, inputs, carried);

  std::vector<Stack> stacks(node.outputs.size() - carried.size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    for (int64_t i = 0; i < std::ssize(scanned); ++i) {
      const bool backwards = Scan::entry(scan.scan_input_directions, i) != 0;
      taken[carried.size() + i] = slice_of(scanned[i], axes[i], backwards ? trips - 1 - trip : trip);
    }
    take_trip(body, taken, carried, stacks);
  }
  std::vector<Tensor> outputs(carried.begin(), carried.end());
  for (int64_t i = 0; i < std::ssize(stacks); ++i)
    outputs.push_back(
        stacks[i].along(Scan::entry(scan.scan_output_axes, i), Scan::entry(scan.scan_output_directions, i) != 0));
  return outputs;
}

}  // namespace qfuse
