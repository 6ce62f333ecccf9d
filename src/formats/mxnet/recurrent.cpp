#include <utility>

#include "formats/mxnet/idioms.hpp"
#include "ops/recurrent.hpp"

namespace qfuse::mxnet {
namespace {

using ops::Recurrent;

/// MXNet's RNN is a stack of layers, and each becomes one of ONNX's operators.
class Stack {
 public:
  explicit Stack(Builder& b)
      : b_(b),
        mode_(b.choice("mode", {"lstm", "gru", "rnn_tanh", "rnn_relu"})),
        gate_order_(mode_ == "lstm"  ? Shape{0, 3, 1, 2}
                    : mode_ == "gru" ? Shape{1, 0, 2}
                                     : Shape{0}),
        units_(b.get<int64_t>("state_size")),
        projected_(b.get<int64_t>("projection_size", 0)),
        width_(projected_ > 0 ? projected_ : units_),
        layers_(b.get<int64_t>("num_layers")),
        sides_(b.flag("bidirectional") ? 2 : 1),
        parameters_(flattened(b, b.input(1))) {
    const int64_t size = parameters_->type.shape[0].value();
    require(units_ > 0 && layers_ > 0 && units_ <= size && layers_ <= size / units_ / width_,
            "{} parameters are too few for {} layers of {} units", size, layers_, units_);
    rows_ = std::ssize(gate_order_) * units_;
    require(projected_ == 0 || (projected_ > 0 && mode_ == "lstm"),
            "the attribute projection_size={} is not supported here", projected_);
    const int64_t others =
        sides_ * (rows_ * (layers_ * (width_ + 2) + (layers_ - 1) * sides_ * width_) + layers_ * projected_ * units_);
    require(size > others && (size - others) % (sides_ * rows_) == 0, "{} parameters do not suit {} layers of {} units",
            size, layers_, units_);
    features_ = (size - others) / (sides_ * rows_);
    next_bias_ = size - 2 * layers_ * sides_ * rows_;
  }

  /// The output, and the last states.
  Values run() {
    Value* x = b_.input();
    b_.expect_rank(x, 3);
    b_.expect(x->type.shape[2], features_, "the number of features");
    const Dims output{x->type.shape[0], x->type.shape[1], sides_ * width_};
    std::vector<Values> last_states(mode_ == "lstm" ? 2 : 1);
    Value* lengths = b_.flag("use_sequence_length") ? b_.cast(b_.input(2 + last_states.size()), DType::i32) : nullptr;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const Weights weights = weights_of_next_layer(layer == 0 ? features_ : sides_ * width_);
      Values inputs{x, weights.for_data, weights.for_state, weights.biases, lengths};
      for (size_t i = 0; i < last_states.size(); ++i) inputs.push_back(first_state(i, layer));
      if (weights.projection && inputs[Recurrent::initial_hidden]) move_state_into_data(inputs, weights);
      Values outputs = emit_layer(std::move(inputs));
      if (weights.projection)
        for (const int i : {0, 1}) outputs[i] = b_.emit("MatMul", {outputs[i], weights.projection});
      x = sides_ == 1 ? b_.squeeze(outputs[0], {1}) : b_.reshape(b_.transpose(outputs[0], {0, 2, 1, 3}), output);
      for (size_t i = 0; i < last_states.size(); ++i) last_states[i].push_back(outputs[1 + i]);
    }
    Values outputs{x};
    if (b_.flag("state_outputs"))
      for (Values& states : last_states) outputs.push_back(joined(b_, std::move(states), 0));
    return outputs;
  }

 private:
  struct Weights {
    Value* for_data;
    Value* for_state;
    Value* biases;
    /// [sides, units, width], or null.
    Value* projection = nullptr;
    Value* for_projected_state = nullptr;
  };

  Value* take_matrix(int64_t& next, int64_t rows, int64_t columns) {
    const int64_t first = std::exchange(next, next + rows * columns);
    return b_.reshape(b_.slice(parameters_, 0, first, next), {rows, columns});
  }

  /// [1, rows, width], with the gates in ONNX's order.
  Value* take(int64_t& next, int64_t width) {
    Value* gates = take_matrix(next, std::ssize(gate_order_), units_ * width);
    return b_.reshape(b_.emit("Gather", {gates, b_.integers(gate_order_)}), {1, rows_, width});
  }

  Weights weights_of_next_layer(int64_t features) {
    Values for_data;
    Values for_state;
    Values biases;
    Values projections;
    for (int64_t side = 0; side < sides_; ++side) {
      for_data.push_back(take(next_weight_, features));
      for_state.push_back(take(next_weight_, width_));
      if (projected_ > 0) projections.push_back(b_.unsqueeze(take_matrix(next_weight_, width_, units_), {0}));
      biases.push_back(take(next_bias_, 1));
      biases.push_back(take(next_bias_, 1));
    }
    Weights weights{joined(b_, for_data, 0), joined(b_, for_state, 0),
                    b_.reshape(joined(b_, biases, 0), {sides_, 2 * rows_})};
    if (projections.empty()) return weights;
    // ONNX has no projection. Its state stays whole, and whatever reads the state projects it first.
    Value* projection = joined(b_, projections, 0);
    weights.for_projected_state = weights.for_state;
    weights.for_state = b_.emit("MatMul", {weights.for_state, projection});
    weights.projection = b_.transpose(projection, {0, 2, 1});
    return weights;
  }

  /// Null for zeros, which then suit any batch.
  Value* first_state(size_t index, int64_t layer) {
    Value* states = b_.input(2 + index);
    const auto is_zero = [](double value) { return value == 0; };
    if (states->constant && std::ranges::all_of(states->constant.to_vector<double>(), is_zero)) return nullptr;
    const int64_t size = index == 0 ? width_ : units_;
    b_.expect_rank(states, 3);
    const Dims& shape = states->type.shape;
    const Dim& batch = b_.input()->type.shape[1];
    b_.expect(shape[0], layers_ * sides_, "the number of states");
    b_.expect(shape[2], size, "the size of a state");
    Value* own = b_.slice(states, 0, layer * sides_, (layer + 1) * sides_);
    if (shape[1] == 1 && batch != 1) return b_.emit("Expand", {own, b_.sizes({sides_, batch, size})});
    b_.expect(batch, shape[1], "the size of the batch");
    return own;
  }

  /// A projected first state can't be made whole. It becomes more features, which are zero but in a side's first step.
  void move_state_into_data(Values& inputs, const Weights& weights) {
    Value* state = std::exchange(inputs[Recurrent::initial_hidden], nullptr);
    const Dims shape = inputs[Recurrent::data]->type.shape;
    Value* lengths = inputs[Recurrent::sequence_lengths] ? b_.cast(inputs[Recurrent::sequence_lengths], DType::i64)
                                                         : b_.sizes({shape[0]});
    Value* times = b_.unsqueeze(positions(b_, b_.size(shape[0])), {1});
    Values features{inputs[Recurrent::data]};
    Values columns{weights.for_data};
    for (int64_t side = 0; side < sides_; ++side) {
      Value* starts = b_.emit("Equal", {times, side == 0 ? b_.size(0) : with_number(b_, "Sub", lengths, 1)});
      Value* own = masked(b_, b_.unsqueeze(starts, {2}), b_.slice(state, 0, side, side + 1), 0);
      features.push_back(b_.reshape(own, {shape[0], shape[1], width_}));
      Value* reads = b_.emit("Equal", {positions(b_, b_.size(sides_)), b_.size(side)});
      columns.push_back(masked(b_, padded_to_rank(b_, reads, 3), weights.for_projected_state, 0));
    }
    inputs[Recurrent::data] = joined(b_, features, 2);
    inputs[Recurrent::weights] = joined(b_, columns, 2);
  }

  Values emit_layer(Values inputs) {
    OnnxAttributes attributes{{"hidden_size", units_},
                              {"direction", std::string(sides_ == 2 ? "bidirectional" : "forward")}};
    if (mode_ == "gru") attributes.push_back({"linear_before_reset", 1});
    if (mode_ == "rnn_relu") attributes.push_back({"activations", std::vector<std::string>(sides_, "Relu")});
    return b_.emit_all(mode_ == "lstm" ? "LSTM" : mode_ == "gru" ? "GRU" : "RNN", std::move(inputs), attributes);
  }

  Builder& b_;
  std::string mode_;
  Shape gate_order_;
  int64_t units_;
  int64_t projected_;
  /// Of the output of one side.
  int64_t width_;
  int64_t layers_;
  int64_t sides_;
  Value* parameters_;
  int64_t rows_ = 0;
  int64_t features_ = 0;
  int64_t next_weight_ = 0;
  int64_t next_bias_ = 0;
};

Values rnn(Builder& b) {
  b.ignore({"p", "lstm_state_clip_nan"});
  for (const std::string_view name : {"lstm_state_clip_min", "lstm_state_clip_max"})
    require(!b.find<double>(name), "the attribute {} is not supported", name);
  return Stack(b).run();
}

Value* join_parameters(Builder& b) { return b.translate("Concat", b.inputs(), b.take_unread()); }

}  // namespace

Translations recurrent_translations() {
  return {{"RNN _npx_rnn", rnn}, {"_rnn_param_concat _npi_rnn_param_concat", single(join_parameters)}};
}

}  // namespace qfuse::mxnet
