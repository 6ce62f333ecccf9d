#pragma once

#include <functional>

#include "formats/onnx/adapters.hpp"
#include "formats/onnx/proto.hpp"

// The types on which a subgraph is read.
namespace qfuse::onnx {

/// What is taken to hold of a subgraph's inputs.
enum class Assumed : uint8_t { sizes, ranks, nothing };

/// Calls `read` with less and less, from `most` on, until it returns true. If it never does, its first error stands.
void assume_the_most(Assumed most, const std::function<bool(Assumed)>& read);

/// Without the initializers, which old files list too.
std::vector<const onnx_ValueInfoProto*> inputs_of(const onnx_GraphProto* graph);

/// The types of the inputs that `node` feeds its subgraph, one for each of `inputs_of`.
std::vector<Type> own_input_types(const NodeDraft& node, const onnx_GraphProto* graph, Assumed assumed);

/// Whether a loop keeps the types on which its body was read. `inputs` include the captured values.
bool holds_on_every_trip(const NodeDraft& node, const std::vector<Value*>& inputs);

/// Whether `node` is an If that is known not to take this branch, which then need not fit the constants that it uses.
bool is_never_taken(const NodeDraft& node, std::string_view branch);

/// The shape that a graph declares for one of its outputs, if any.
std::optional<Dims> declared_shape(const onnx_GraphProto* graph, std::string_view output);

}  // namespace qfuse::onnx
