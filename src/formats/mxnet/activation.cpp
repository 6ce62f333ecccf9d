#include "formats/mxnet/idioms.hpp"
#include "graph/rewrite.hpp"

namespace qfuse::mxnet {
namespace {

Value* activation(Builder& b) {
  static const std::map<std::string, std::string_view> operators{{"relu", "Relu"},         {"sigmoid", "Sigmoid"},
                                                                 {"tanh", "Tanh"},         {"softrelu", "Softplus"},
                                                                 {"softsign", "Softsign"}, {"mish", "Mish"}};
  const auto type = b.get<std::string>("act_type");
  if (type == "log_sigmoid") return b.translate(type, {b.input()});
  require(operators.contains(type), "the attribute act_type={} is not supported", type);
  return b.emit(operators.at(type), {b.input()});
}

Value* log_sigmoid(Builder& b) { return b.emit("Neg", {b.emit("Softplus", {b.emit("Neg", {b.input()})})}); }

Value* learned_slopes(Builder& b) {
  const Type& x = b.input()->type;
  Value* slopes = b.input(1);
  if (slopes->type.rank() != 1 || x.rank() < 2) return slopes;
  if (slopes->type.shape[0] != 1) b.expect(x.shape[1], slopes->type.shape[0], "the number of channels");
  return padded_to_rank(b, slopes, x.rank() - 1);
}

Value* leaky_relu(Builder& b) {
  const std::string type =
      b.choice("act_type", {"leaky", "prelu", "rrelu", "elu", "selu", "gelu", "gelu_erf", "gelu_tanh"});
  const auto slope = b.get<float>("slope", 0.25F);
  const float mean_slope = (b.get<float>("lower_bound", 0.125F) + b.get<float>("upper_bound", 0.334F)) / 2;
  Value* x = b.input();
  if (type == "prelu") return b.emit("PRelu", {x, learned_slopes(b)});
  if (type == "elu") return b.emit("Elu", {x}, {{"alpha", slope}});
  if (type == "selu") return b.emit("Selu", {x});
  if (type == "gelu_tanh") return b.emit("Gelu", {x}, {{"approximate", std::string("tanh")}});
  if (type.starts_with("gelu")) return b.emit("Gelu", {x});
  return b.emit("LeakyRelu", {x}, {{"alpha", type == "rrelu" ? mean_slope : slope}});
}

Value* hard_sigmoid(Builder& b) {
  return b.emit("HardSigmoid", {b.input()},
                {{"alpha", b.get<float>("alpha", 0.2F)}, {"beta", b.get<float>("beta", 0.5F)}});
}

Value* clip(Builder& b) {
  Value* x = b.input();
  return b.emit("Clip", {x, b.scalar_like(b.get<double>("a_min"), x), b.scalar_like(b.get<double>("a_max"), x)});
}

/// Null if all positions count.
Value* counted_positions(Builder& b, int64_t axis) {
  if (b.node().op.find("masked") != std::string::npos) return truth(b, b.input(1));
  if (!b.flag("use_length")) return nullptr;
  const Type& x = b.input()->type;
  b.expect_rank(b.input(1), x.rank() - 1);
  return b.emit("Less", {padded_to_rank(b, positions(b, b.size(x.shape[axis])), x.rank() - axis),
                         b.unsqueeze(b.cast(b.input(1), DType::i64), {axis})});
}

/// `left_out` is the result at positions that don't count.
auto softmax(std::string_view op, double left_out, double sign = 1) {
  return single([=](Builder& b) {
    b.ignore({"normalize"});
    Value* x = b.cast(b.input(), b.get<DType>("dtype", b.input()->type.dtype));
    const int64_t axis = axis_of(b, x, "axis", -1);
    if (const double divisor = sign * b.get<double>("temperature", 1); divisor != 1)
      x = with_number(b, "Div", x, divisor);
    Value* counts = counted_positions(b, axis);
    if (counts) x = masked(b, counts, x, std::numeric_limits<float>::lowest());
    Value* y = b.emit(op, {x}, {{"axis", axis}});
    return counts ? masked(b, counts, y, left_out) : y;
  });
}

Value* softmax_of_each_sample(Builder& b) {
  Value* x = b.input();
  return b.reshape(b.emit("Softmax", {x->type.rank() == 2 ? x : b.emit("Flatten", {x})}), x->type.shape);
}

Value* softmax_along(Builder& b, int64_t axis) { return b.emit("Softmax", {b.input()}, {{"axis", axis}}); }

void ignore_loss_settings(Builder& b) {
  b.ignore({"grad_scale", "ignore_label", "margin", "normalization", "out_grad", "penalty",
            "regularization_coefficient", "smooth_alpha", "sparseness_target", "use_ignore", "use_linear",
            "valid_thresh"});
}

Value* softmax_output(Builder& b) {
  ignore_loss_settings(b);
  const bool along_last = b.flag("preserve_shape");
  return b.flag("multi_output") ? softmax_along(b, 1) : along_last ? softmax_along(b, -1) : softmax_of_each_sample(b);
}

/// MXNet's manual has an instance span all axes but the first. On a CPU it is the last axis.
Value* softmax_activation(Builder& b) {
  return softmax_along(b, b.choice("mode", {"instance", "channel"}) == "channel" ? 1 : -1);
}

/// It adds no node, so the one before it takes on its name.
Value* identity(Builder& b) {
  Value* x = b.input();
  if (x->producer) merge_names(x->producer->origins, {b.node().name});
  return x;
}

Value* dropout(Builder& b) {
  b.ignore({"p", "axes"});
  b.choice("mode", {"training"});
  return identity(b);
}

Value* gradient_multiplier(Builder& b) {
  b.ignore({"scalar", "is_int"});
  return identity(b);
}

Value* loss(Builder& b) {
  ignore_loss_settings(b);
  return identity(b);
}

Value* logistic_regression(Builder& b) {
  ignore_loss_settings(b);
  return b.emit("Sigmoid", {b.input()});
}

}  // namespace

Translations activation_translations() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {
      {"Activation _npx_activation", single(activation)},
      {"LeakyReLU _npx_leaky_relu", single(leaky_relu)},
      {"log_sigmoid", single(log_sigmoid)},
      {"mish", single([](Builder& b) { return b.emit("Mish", {b.input()}); })},
      {"hard_sigmoid", single(hard_sigmoid)},
      {"clip _npi_clip", single(clip)},
      {"softmax masked_softmax _npx_softmax _npx_masked_softmax", softmax("Softmax", 0)},
      {"log_softmax masked_log_softmax _npx_log_softmax _npx_masked_log_softmax", softmax("LogSoftmax", -infinity)},
      {"softmin", softmax("Softmax", 0, -1)},
      {"SoftmaxActivation", single(softmax_activation)},
      {"SoftmaxOutput Softmax", single(softmax_output), 1},
      {"LogisticRegressionOutput", single(logistic_regression), 1},
      {"LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss IdentityAttachKLSparseReg",
       single(loss), 1},
      {"Dropout _npx_dropout", single(dropout)},
      {"_contrib_gradientmultiplier", single(gradient_multiplier)},
      {"BlockGrad stop_gradient _copy identity _CrossDeviceCopy _npx_stop_gradient", single(identity)},
  };
}

}  // namespace qfuse::mxnet
