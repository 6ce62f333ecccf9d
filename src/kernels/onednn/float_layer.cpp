#include "kernels/onednn/float_layer.hpp"

#include <array>

#include "base/float16.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/onednn/context.hpp"
#include "kernels/onednn/post_ops.hpp"

namespace qfuse::kernels {
namespace {

using Description = dnnl::memory::desc;
constexpr int64_t macs_per_thread = 50'000;

dnnl::memory::data_type onednn_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Description describe(const Layout& layout, DType dtype = DType::f32) {
  return {layout.shape, onednn_type(dtype), layout.strides};
}

Description any_layout(const Shape& shape, DType dtype) {
  return {shape, onednn_type(dtype), dnnl::memory::format_tag::any};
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
  return {std::format("onednn:{}", chosen.impl_info_str()), static_cast<int64_t>(chosen.scratchpad_desc().get_size()),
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

bool is_fast(const dnnl::primitive_desc& chosen) { return chosen && !is_reference(chosen.impl_info_str()); }

/// For a CPU on which oneDNN has no fast bf16 kernel. Products of bf16 numbers are exact in float.
FloatKernel reading_bf16(FloatKernel kernel, int64_t inputs, int threads) {
  kernel.name += " (bf16 as f32)";
  return widening(std::move(kernel), &Buffers::input, inputs, threads);
}

/// What is left of an epilogue behind its first stages.
Epilogue rest_of(Epilogue epilogue, const PostOps& done) {
  epilogue.scale = epilogue.bias = {};
  epilogue.stages.erase(epilogue.stages.begin(), epilogue.stages.begin() + static_cast<int64_t>(done.stages));
  if (done.slopes) epilogue.slopes = {};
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

struct FloatLayer::Packed {
  std::shared_ptr<std::byte> bytes;
  dnnl::memory memory;
};

FloatLayer::FloatLayer(Tensor weights, Tensor bias, int64_t groups, Epilogue epilogue, DType data)
    : weights_(data == DType::bf16 ? widened(narrowed(weights, data)) : std::move(weights)),
      bias_(std::move(bias)),
      groups_(groups),
      epilogue_(std::move(epilogue)),
      data_(data) {}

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
    const Description addend = with_channels_last(output, epilogue_.float_addend);
    const auto primitive_for = [&](DType data, const PostOps& post) -> dnnl::primitive_desc {
      const bool finishes = post.stages == epilogue_.stages.size() && data == data_;
      const Description from = with_channels_last(input, data);
      const Description to = with_channels_last(output, finishes ? epilogue_.dtype : DType::f32);
      const bool may_fail = data == DType::bf16;
      if (axes.empty())
        return dnnl::matmul::primitive_desc(onednn_engine(), from, any_layout(weights.shape, data), bias, to,
                                            post.attributes, may_fail);
      return dnnl::convolution_forward::primitive_desc(
          onednn_engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, from,
          any_layout(weights.shape, data), bias, to, strides, gaps, pads_begin, pads_end, post.attributes, may_fail);
    };
    PostOps post(epilogue_.stages, addend);
    dnnl::primitive_desc chosen = primitive_for(data_, post);
    const bool widens = data_ == DType::bf16 && !is_fast(chosen);
    if (widens) {
      // Our epilogue reads a bf16 addend on any CPU.
      post = PostOps({epilogue_.stages.begin(), std::ranges::find_if(epilogue_.stages, &Stage::takes_addend)}, addend);
      chosen = primitive_for(DType::f32, post);
    }

    const Description wanted = chosen.weights_desc();
    auto packed = std::ranges::find(packed_, wanted, [](const Packed& other) { return other.memory.get_desc(); });
    if (packed == packed_.end()) {
      const std::shared_ptr<std::byte> bytes = allocate_pages(static_cast<int64_t>(wanted.get_size()));
      dnnl::memory from = wrap(describe(weights), weights_.data());
      dnnl::memory to = wrap(wanted, bytes.get());
      dnnl::reorder(from, to).execute(stream, from, to);
      packed = packed_.insert(packed, {bytes, to});
    }
    std::unordered_map<int, dnnl::memory> constants{{DNNL_ARG_WEIGHTS, packed->memory},
                                                    {DNNL_ARG_BIAS, wrap(bias, bias_.data())}};
    if (post.slopes) constants[*post.slopes] = wrap(describe(Layout::dense({outputs})), epilogue_.slopes.data());
    FloatKernel kernel = make_kernel(chosen, {post.addend, addend}, std::move(constants), threads);
    if (widens) kernel = reading_bf16(std::move(kernel), element_count(input), threads);
    if (!widens && post.stages == epilogue_.stages.size()) return kernel;
    return followed_by(std::move(kernel), rest_of(epilogue_, post), element_count(output) / outputs, outputs, threads);
  });
}

FloatKernel plan_float_matmul(const Shape& a, const Shape& b, const Shape& output, int thread_limit, DType data,
                              DType result) {
  const int threads = threads_for(element_count(output) * a.back(), macs_per_thread, thread_limit);
  const std::optional<FloatKernel> direct = with_our_errors([&]() -> std::optional<FloatKernel> {
    onednn_stream(threads);
    const bool may_fail = data == DType::bf16;
    const dnnl::matmul::primitive_desc chosen(onednn_engine(), describe(Layout::dense(a), data),
                                              describe(Layout::dense(b), data), describe(Layout::dense(output), result),
                                              PostOps({}, {}).attributes, may_fail);
    if (may_fail && !is_fast(chosen)) return std::nullopt;
    return make_kernel(chosen, {DNNL_ARG_WEIGHTS, chosen.weights_desc()}, {}, threads);
  });
  if (direct) return *direct;
  FloatKernel kernel = reading_bf16(plan_float_matmul(a, b, output, thread_limit), element_count(a), threads);
  kernel = widening(std::move(kernel), &Buffers::addend, element_count(b), threads);
  return followed_by(std::move(kernel), {.dtype = result}, 1, element_count(output), threads);
}

}  // namespace qfuse::kernels
