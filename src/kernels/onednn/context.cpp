#include "kernels/onednn/context.hpp"

#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "base/cpu.hpp"
#include "base/thread_pool.hpp"

namespace qfuse::kernels {
namespace {

struct PoolAdapter final : dnnl::threadpool_interop::threadpool_iface {
  int threads = 1;

  int get_num_threads() const override { return threads; }
  bool get_in_parallel() const override { return in_parallel(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    qfuse::parallel_for(count, threads, [&](int64_t index) { task(static_cast<int>(index), count); });
  }
};

dnnl::cpu_isa onednn_isa(Isa isa) {
  switch (isa) {
    case Isa::baseline:
      return dnnl::cpu_isa::sse41;
    case Isa::avx2:
      return dnnl::cpu_isa::avx2;
    case Isa::avxvnni:
      return dnnl::cpu_isa::avx2_vnni;
    case Isa::avx512:
      return dnnl::cpu_isa::avx512_core;
    case Isa::avx512vnni:
      return dnnl::cpu_isa::avx512_core_bf16;
    default:
      return dnnl::cpu_isa::isa_default;
  }
}

}  // namespace

const dnnl::engine& onednn_engine() {
  // Never destroyed: other threads' streams may outlive the statics.
  static const auto* engine = [] {
    if (active_isa() != supported_isas().back()) dnnl::set_max_cpu_isa(onednn_isa(active_isa()));
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *engine;
}

dnnl::stream& onednn_stream(int threads) {
  thread_local PoolAdapter pool;
  thread_local dnnl::stream stream = dnnl::threadpool_interop::make_stream(onednn_engine(), &pool);
  pool.threads = threads;
  dnnl_threadpool_interop_set_max_concurrency(threads);
  return stream;
}

}  // namespace qfuse::kernels
