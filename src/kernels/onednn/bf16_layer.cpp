#include "kernels/onednn/bf16_layer.hpp"

#include <array>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/onednn/context.hpp"
#include "kernels/onednn/post_ops.hpp"

namespace qfuse::kernels {
namespace {

using Description = dnnl::memory::desc;
constexpr int64_t macs_per_thread = 50'000;
constexpr bool may_fail = true;

dnnl::memory::data_type onednn_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Description describe(const Layout& layout, DType dtype = DType::f32) {
  return {layout.shape, onednn_type(dtype), layout.strides};
}

/// Images, or the rows of a matrix.
Description with_channels_last(const Shape& shape, DType dtype) {
  using Tag = dnnl::memory::format_tag;
  return {shape, onednn_type(dtype), std::array{Tag::nc, Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(shape.size() - 2)};
}

dnnl::memory wrap(const Description& description, const void* data) {
  return {description, onednn_engine(), const_cast<void*>(data)};
}

/// The argument that `Buffers::addend` goes to, if any.
struct Second {
  std::optional<int> argument;
  Description description;
};

/// `constants` are the arguments that never change.
FloatKernel make_kernel(const dnnl::primitive_desc& chosen, const Second& second,
                        std::unordered_map<int, dnnl::memory> constants, int threads) {
  return {formatted("onednn:{}", chosen.impl_info_str()), static_cast<int64_t>(chosen.scratchpad_desc().get_size()),
          [=, constants = std::move(constants), primitive = dnnl::primitive(chosen), input = chosen.src_desc(),
           output = chosen.dst_desc(), scratch = chosen.scratchpad_desc()](const Buffers& buffers) {
            std::unordered_map<int, dnnl::memory> arguments = constants;
            arguments[DNNL_ARG_SRC] = wrap(input, buffers.input.data);
            arguments[DNNL_ARG_DST] = wrap(output, buffers.output.data);
            if (!scratch.is_zero()) arguments[DNNL_ARG_SCRATCHPAD] = wrap(scratch, buffers.scratch);
            if (second.argument) arguments[*second.argument] = wrap(second.description, buffers.addend.data);
            primitive.execute(onednn_stream(threads), arguments);
          }};
}

bool is_fast(const dnnl::primitive_desc& chosen) {
  return chosen && std::string_view(chosen.impl_info_str()).find("ref") == std::string_view::npos;
}

/// What is left of an epilogue behind its first stages.
Epilogue rest_of(Epilogue epilogue, const PostOps& done) {
  epilogue.scale = epilogue.bias = {};
  epilogue.stages.erase(epilogue.stages.begin(), epilogue.stages.begin() + static_cast<int64_t>(done.stages));
  if (done.slopes) epilogue.slopes.erase(epilogue.slopes.begin());
  return epilogue;
}

template <class Work>
auto with_our_errors(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    fail("oneDNN refused it: {}", error.what());
  }
}

}  // namespace

struct Bf16Layer::Packed {
  std::shared_ptr<std::byte> bytes;
  dnnl::memory memory;
};

Bf16Layer::Bf16Layer(Tensor weights, int64_t groups, Epilogue epilogue)
    : weights_(std::move(weights)), groups_(groups), epilogue_(std::move(epilogue)) {}

Bf16Layer::~Bf16Layer() = default;

std::optional<FloatKernel> Bf16Layer::plan(int64_t batch, std::span<const WindowAxis> axes, int thread_limit) {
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

  return with_our_errors([&]() -> std::optional<FloatKernel> {
    dnnl::stream& stream = onednn_stream(threads);
    const Description bias = describe(Layout::dense(axes.empty() ? Shape{1, outputs} : Shape{outputs}));
    const Description addend = with_channels_last(output, epilogue_.float_addend);
    const PostOps post(epilogue_.stages, addend);
    const bool finishes = post.stages == epilogue_.stages.size();
    const Description from = with_channels_last(input, DType::bf16);
    const Description factors(weights.shape, onednn_type(DType::bf16), dnnl::memory::format_tag::any);
    const Description to = with_channels_last(output, finishes ? epilogue_.dtype : DType::f32);
    dnnl::primitive_desc chosen;
    if (axes.empty())
      chosen = dnnl::matmul::primitive_desc(onednn_engine(), from, factors, bias, to, post.attributes, may_fail);
    else
      chosen = dnnl::convolution_forward::primitive_desc(
          onednn_engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, from, factors, bias,
          to, strides, gaps, pads_begin, pads_end, post.attributes, may_fail);
    if (!is_fast(chosen)) return std::nullopt;

    const Description wanted = chosen.weights_desc();
    auto packed = std::ranges::find(packed_, wanted, [](const Packed& other) { return other.memory.get_desc(); });
    if (packed == packed_.end()) {
      const std::shared_ptr<std::byte> bytes = allocate_pages(static_cast<int64_t>(wanted.get_size()));
      dnnl::memory given = wrap(describe(weights), weights_.data());
      dnnl::memory copy = wrap(wanted, bytes.get());
      dnnl::reorder(given, copy).execute(stream, given, copy);
      packed = packed_.insert(packed, {bytes, copy});
    }
    std::unordered_map<int, dnnl::memory> constants{{DNNL_ARG_WEIGHTS, packed->memory},
                                                    {DNNL_ARG_BIAS, wrap(bias, epilogue_.bias.data())}};
    if (post.slopes) constants[*post.slopes] = wrap(describe(Layout::dense({outputs})), epilogue_.slopes[0].data());
    FloatKernel kernel = make_kernel(chosen, {post.addend, addend}, std::move(constants), threads);
    if (finishes) return kernel;
    return followed_by(std::move(kernel), rest_of(epilogue_, post), element_count(output) / outputs, outputs, threads);
  });
}

std::optional<FloatKernel> plan_bf16_product(const Shape& a, const Shape& b, const Shape& output, DType result,
                                             int thread_limit) {
  if (a.back() == 0) return std::nullopt;
  const int threads = threads_for(element_count(output) * a.back(), macs_per_thread, thread_limit);
  return with_our_errors([&]() -> std::optional<FloatKernel> {
    onednn_stream(threads);
    const dnnl::matmul::primitive_desc chosen(
        onednn_engine(), describe(Layout::dense(a), DType::bf16), describe(Layout::dense(b), DType::bf16),
        describe(Layout::dense(output), result), PostOps({}, {}).attributes, may_fail);
    if (!is_fast(chosen)) return std::nullopt;
    return make_kernel(chosen, {DNNL_ARG_WEIGHTS, chosen.weights_desc()}, {}, threads);
  });
}

}  // namespace qfuse::kernels
