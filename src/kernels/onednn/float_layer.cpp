#include "kernels/onednn/float_layer.hpp"

#include <array>
#include <cmath>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/onednn/context.hpp"

namespace qfuse::kernels {
namespace {

using Description = dnnl::memory::desc;
constexpr auto f32 = dnnl::memory::data_type::f32;
constexpr int64_t macs_per_thread = 50'000;

Description describe(const Layout& layout) { return {layout.shape, f32, layout.strides}; }

Description any_layout(const Shape& shape) { return {shape, f32, dnnl::memory::format_tag::any}; }

Description channels_last_images(const Shape& shape) {
  using Tag = dnnl::memory::format_tag;
  return {shape, f32, std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(shape.size() - 3)};
}

dnnl::memory wrap(const Description& description, const void* data) {
  return {description, onednn_engine(), const_cast<void*>(data)};
}

dnnl::primitive_attr attributes_for(std::span<const Stage> stages, const Description& output) {
  using enum dnnl::algorithm;
  dnnl::post_ops chain;
  for (const auto [kind, alpha, beta] : stages) {
    switch (kind) {
      case Stage::Kind::add:
        chain.append_binary(binary_add, output);
        break;
      case Stage::Kind::affine:
        chain.append_eltwise(eltwise_linear, alpha, beta);
        break;
      case Stage::Kind::round:
        fail("a float layer cannot round");
      case Stage::Kind::clamp:
        if (alpha == 0 && std::isinf(beta) && beta > 0)
          chain.append_eltwise(eltwise_relu, 0, 0);
        else
          chain.append_eltwise(eltwise_clip, std::min(alpha, beta), beta);
        break;
      case Stage::Kind::leaky_relu:
        chain.append_eltwise(eltwise_relu, alpha, 0);
        break;
      case Stage::Kind::sigmoid:
        chain.append_eltwise(eltwise_logistic, 0, 0);
        break;
      case Stage::Kind::tanh:
        chain.append_eltwise(eltwise_tanh, 0, 0);
        break;
      case Stage::Kind::silu:
        chain.append_eltwise(eltwise_swish, 1, 0);
        break;
      case Stage::Kind::hard_sigmoid:
        chain.append_eltwise(eltwise_hardsigmoid, alpha, beta);
        break;
      case Stage::Kind::hard_swish:
        chain.append_eltwise(eltwise_hardswish, alpha, beta);
        break;
    }
  }
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(chain);
  // With oneDNN's own scratchpad, two callers could not run one primitive at once.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// `second` is the argument that `Buffers::addend` goes to, and `constants` are those that never change.
FloatKernel make_kernel(const dnnl::primitive_desc& chosen, int second, std::unordered_map<int, dnnl::memory> constants,
                        int threads) {
  const Description second_description = second == DNNL_ARG_WEIGHTS ? chosen.weights_desc() : chosen.dst_desc();
  return {std::format("onednn:{}", chosen.impl_info_str()), static_cast<int64_t>(chosen.scratchpad_desc().get_size()),
          [=, constants = std::move(constants), primitive = dnnl::primitive(chosen), input = chosen.src_desc(),
           output = chosen.dst_desc(), scratch = chosen.scratchpad_desc()](const Buffers& buffers) {
            std::unordered_map<int, dnnl::memory> arguments = constants;
            arguments[DNNL_ARG_SRC] = wrap(input, buffers.input.data);
            arguments[DNNL_ARG_DST] = wrap(output, buffers.output.data);
            if (buffers.scratch != nullptr) arguments[DNNL_ARG_SCRATCHPAD] = wrap(scratch, buffers.scratch);
            if (buffers.addend.data != nullptr) arguments[second] = wrap(second_description, buffers.addend.data);
            primitive.execute(onednn_stream(threads), arguments);
          }};
}

template <class Work>
FloatKernel with_our_errors(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    fail("oneDNN refused it: {}", error.what());
  }
}

}  // namespace

struct FloatLayer::Packed {
  std::shared_ptr<std::byte> bytes;
  dnnl::memory memory;
};

FloatLayer::FloatLayer(Tensor weights, Tensor bias, int64_t groups, std::vector<Stage> stages)
    : weights_(std::move(weights)), bias_(std::move(bias)), groups_(groups), stages_(std::move(stages)) {}

FloatLayer::~FloatLayer() = default;

FloatKernel FloatLayer::plan(int64_t batch, std::span<const WindowAxis> axes, int thread_limit) {
  const int64_t outputs = weights_.shape()[0];
  Shape input{batch, weights_.shape()[1] * groups_};
  Shape output{batch, outputs};
  Shape strides, gaps, pads_begin, pads_end;
  for (const WindowAxis& axis : axes) {
    input.push_back(axis.input);
    output.push_back(axis.output);
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    pads_begin.push_back(axis.pad_begin);
    pads_end.push_back(axis.pad_end);
  }
  Layout weights = Layout::dense(weights_.shape());
  if (axes.empty()) weights = weights.transposed(AxisOrder{1, 0});
  if (groups_ > 1) {
    Shape grouped = weights.shape;
    grouped[0] /= groups_;
    grouped.insert(grouped.begin(), groups_);
    weights = Layout::dense(grouped);
  }
  const int threads = threads_for(element_count(output) / outputs * weights_.size(), macs_per_thread, thread_limit);

  return with_our_errors([&] {
    dnnl::stream& stream = onednn_stream(threads);
    const Description bias = describe(Layout::dense(axes.empty() ? Shape{1, outputs} : Shape{outputs}));
    const Description destination = axes.empty() ? describe(Layout::dense(output)) : channels_last_images(output);
    const dnnl::primitive_attr attributes = attributes_for(stages_, destination);
    dnnl::primitive_desc chosen;
    if (axes.empty())
      chosen = dnnl::matmul::primitive_desc(onednn_engine(), describe(Layout::dense(input)), any_layout(weights.shape),
                                            bias, destination, attributes);
    else
      chosen = dnnl::convolution_forward::primitive_desc(onednn_engine(), dnnl::prop_kind::forward_inference,
                                                         dnnl::algorithm::convolution_direct,
                                                         channels_last_images(input), any_layout(weights.shape), bias,
                                                         destination, strides, gaps, pads_begin, pads_end, attributes);

    const Description wanted = chosen.weights_desc();
    auto packed = std::ranges::find(packed_, wanted, [](const Packed& other) { return other.memory.get_desc(); });
    if (packed == packed_.end()) {
      const std::shared_ptr<std::byte> bytes = allocate_pages(static_cast<int64_t>(wanted.get_size()));
      dnnl::memory from = wrap(describe(weights), weights_.data());
      dnnl::memory to = wrap(wanted, bytes.get());
      dnnl::reorder(from, to).execute(stream, from, to);
      packed = packed_.insert(packed, {bytes, to});
    }
    const auto add = static_cast<int>(std::ranges::find(stages_, Stage::Kind::add, &Stage::kind) - stages_.begin());
    return make_kernel(chosen, DNNL_ARG_ATTR_MULTIPLE_POST_OP(add) | DNNL_ARG_SRC_1,
                       {{DNNL_ARG_WEIGHTS, packed->memory}, {DNNL_ARG_BIAS, wrap(bias, bias_.data())}}, threads);
  });
}

FloatKernel plan_float_matmul(const Shape& a, const Shape& b, const Shape& output, int thread_limit) {
  const int threads = threads_for(element_count(output) * a.back(), macs_per_thread, thread_limit);
  return with_our_errors([&] {
    onednn_stream(threads);
    const Description destination = describe(Layout::dense(output));
    const dnnl::matmul::primitive_desc chosen(onednn_engine(), describe(Layout::dense(a)), describe(Layout::dense(b)),
                                              destination, attributes_for({}, destination));
    return make_kernel(chosen, DNNL_ARG_WEIGHTS, {}, threads);
  });
}

}  // namespace qfuse::kernels
