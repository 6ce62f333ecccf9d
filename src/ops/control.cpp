#include "ops/control.hpp"

#include "base/arithmetic.hpp"
#include "graph/copying.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

void require_single(const Type& type, DType dtype, std::string_view role) {
  require(type.dtype == dtype && !type.is_sequence, "{} must be {}, not {}", role, dtype, type);
  require_one_element(type, role);
}

void append_facts(std::vector<Fact>& facts, const Operands& in, int64_t first) {
  for (int64_t index = first; index < in.size(); ++index) facts.push_back(in.fact(index));
}

std::vector<Type> types_of(const std::vector<Fact>& facts) {
  std::vector<Type> types;
  std::ranges::transform(facts, std::back_inserter(types), &Fact::type);
  return types;
}

/// What holds on every trip through a body.
struct Trip {
  std::vector<Fact> inputs;
  std::vector<Type> outputs;
};

/// Forgets each size and rank of the carried inputs that a trip changes, until none does.
Trip settle(const Graph& body, std::vector<Fact> inputs, Range carried, int64_t first_output) {
  Dims varying;
  for (;;) {
    std::vector<Type> outputs = types_of(infer_outputs(body, inputs));
    bool is_settled = true;
    for (int64_t index = carried.begin; index < carried.end; ++index) {
      Type& type = inputs[index].type;
      Type next = either_type(type, outputs[first_output + index - carried.begin]);
      for (size_t axis = 0; axis < next.shape.size(); ++axis) {
        // An unknown that is one input's own stands for any size already.
        if (std::ranges::count(varying, type.shape[axis]) > 0)
          next.shape[axis] = type.shape[axis];
        else if (next.shape[axis] != type.shape[axis])
          varying.push_back(next.shape[axis]);
      }
      is_settled = is_settled && next == type;
      type = std::move(next);
    }
    if (is_settled) return {std::move(inputs), std::move(outputs)};
  }
}

Type stacked_type(Type part, int64_t axis, const Dim& trips) {
  require(!part.is_sequence, "a {} cannot be stacked", part);
  if (!part.has_rank) return part;
  // Such a size may belong to one trip.
  for (Dim& size : part.shape)
    if (!size.has_formula()) size = Dim::unknown();
  part.shape.insert(part.shape.begin() + normalize_axis(axis, part.rank() + 1), trips);
  return part;
}

void require_body(const Subgraph& body, const Operands& in) {
  require(body != nullptr, "it needs a body");
  const int64_t captured = std::ssize(body->inputs()) - static_cast<int64_t>(body->own_inputs);
  require(std::ssize(body->inputs()) == in.size(), "its body takes {} inputs, not {}", body->own_inputs,
          in.size() - captured);
}

Trip trip_of(const Loop& loop, const Operands& in) {
  require_body(loop.body, in);
  const Graph& body = *loop.body;
  const Range carried{Loop::first_carried, static_cast<int64_t>(body.own_inputs)};
  require(carried.end >= carried.begin && std::ssize(body.outputs()) >= carried.end - 1,
          "its body must take the trip's number, and take and give the condition and each carried value");
  if (in.has(0)) require_single(in[0], DType::i64, "the number of trips");
  if (in.has(1)) require_single(in[1], DType::boolean, "the condition");
  std::vector<Fact> inputs{{body.inputs()[0]->type}, {body.inputs()[1]->type}};
  for (int64_t index = carried.begin; index < carried.end; ++index) inputs.push_back({in[index]});
  append_facts(inputs, in, carried.end);
  Trip trip = settle(body, std::move(inputs), carried, 1);
  require_single(trip.outputs[0], DType::boolean, "the body's condition");
  return trip;
}

Trip trip_of(const Scan& scan, const Operands& in) {
  require_body(scan.body, in);
  const auto own = static_cast<int64_t>(scan.body->own_inputs);
  require(scan.num_scan_inputs >= 1 && scan.num_scan_inputs <= own, "it cannot scan {} of {} inputs",
          scan.num_scan_inputs, own);
  require(std::ssize(scan.body->outputs()) >= scan.carried(), "its body must give each carried value");
  std::vector<Fact> inputs;
  for (int64_t index = 0; index < own; ++index) {
    const int64_t scanned = index - scan.carried();
    inputs.push_back({scanned < 0 ? in[index] : slice_type(in[index], Scan::entry(scan.scan_input_axes, scanned))});
  }
  append_facts(inputs, in, own);
  return settle(*scan.body, std::move(inputs), {0, scan.carried()}, 0);
}

std::vector<Fact> branch_inputs(const Operands& in) {
  std::vector<Fact> captured;
  append_facts(captured, in, 1);
  return captured;
}

}  // namespace

std::optional<bool> known_condition(const Fact& condition) {
  require_single(condition.type, DType::boolean, "the condition");
  if (condition.constant) return condition.constant.elements<bool>()[0];
  if (condition.contents && condition.contents->front().is_constant()) return condition.contents->front() != 0;
  return std::nullopt;
}

std::vector<Type> If::infer(const Operands& in) const {
  require(then_branch && else_branch, "it needs both then_branch and else_branch");
  require(then_branch->outputs().size() == else_branch->outputs().size(), "the branches have {} and {} outputs",
          then_branch->outputs().size(), else_branch->outputs().size());
  require(then_branch->own_inputs + else_branch->own_inputs == 0, "a branch cannot have inputs");
  for (size_t i = 0; const Graph::Output& output : then_branch->outputs())
    either_type(output.value->type, else_branch->outputs()[i++].value->type);
  const std::vector<Fact> captured = branch_inputs(in);
  const auto infer_branch = [&](bool condition) {
    return types_of(infer_outputs(condition ? *then_branch : *else_branch, captured));
  };
  if (const std::optional<bool> condition = known_condition(in.fact(0))) return infer_branch(*condition);
  // A branch that cannot take these inputs gives no outputs, so the other's types hold.
  std::vector<Type> types;
  try {
    types = infer_branch(true);
  } catch (const Error&) {
    return infer_branch(false);
  }
  try {
    std::ranges::transform(types, infer_branch(false), types.begin(), either_type);
  } catch (const Error&) {
    return types;
  }
  return types;
}

const Graph* known_branch(const Op& op, const Operands& in) {
  const If* choice = op.revealed().as<If>();
  const std::optional<bool> condition = choice ? known_condition(in.fact(0)) : std::nullopt;
  return condition ? (*condition ? choice->then_branch : choice->else_branch).get() : nullptr;
}

std::vector<Type> Loop::infer(const Operands& in) const {
  const Trip trip = trip_of(*this, in);
  const Dim trips = Dim::unknown();
  std::vector<Type> types;
  for (size_t index = 1; index < trip.outputs.size(); ++index)
    types.push_back(index + 1 < body->own_inputs ? trip.inputs[index + 1].type
                                                 : stacked_type(trip.outputs[index], 0, trips));
  return types;
}

int64_t Scan::carried() const { return static_cast<int64_t>(body->own_inputs) - num_scan_inputs; }

int64_t Scan::entry(const List& list, int64_t index) {
  require(!list || index < std::ssize(*list), "a list of axes or directions is too short");
  return list ? (*list)[index] : 0;
}

std::vector<Type> Scan::infer(const Operands& in) const {
  const Trip trip = trip_of(*this, in);
  Dim trips = Dim::unknown();
  for (int64_t index = 0; index < num_scan_inputs; ++index) {
    entry(scan_input_directions, index);
    const Type& scanned = in[carried() + index];
    if (!scanned.has_rank) continue;
    const Dim& length = scanned.shape[normalize_axis(entry(scan_input_axes, index), scanned.rank())];
    require(!never_equal(length, trips), "the scanned inputs have the lengths {} and {}", trips, length);
    if (!trips.is_constant()) trips = length;
  }
  std::vector<Type> types;
  types.reserve(trip.outputs.size());
  for (int64_t index = 0; index < std::ssize(trip.outputs); ++index)
    types.push_back(index < carried()
                        ? trip.inputs[index].type
                        : stacked_type(trip.outputs[index], entry(scan_output_axes, index - carried()), trips));
  return types;
}

std::vector<const Graph*> graphs_of(const Op& op) {
  if (const auto* choice = op.as<If>()) return {choice->then_branch.get(), choice->else_branch.get()};
  if (const auto* loop = op.as<Loop>()) return {loop->body.get()};
  if (const auto* scan = op.as<Scan>()) return {scan->body.get()};
  return {};
}

std::vector<Fact> inner_inputs(const Op& op, const Operands& in) {
  if (const auto* loop = op.as<Loop>()) return trip_of(*loop, in).inputs;
  if (const auto* scan = op.as<Scan>()) return trip_of(*scan, in).inputs;
  return branch_inputs(in);
}

Type slice_type(Type whole, int64_t axis) {
  require(!whole.is_sequence, "a {} cannot be scanned", whole);
  if (whole.has_rank) whole.shape.erase(whole.shape.begin() + normalize_axis(axis, whole.rank()));
  return whole;
}

}  // namespace qfuse::ops
