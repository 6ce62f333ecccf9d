#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace qfuse::kernels {

/// The process's engine, capped at the active instruction set.
const dnnl::engine& onednn_engine();

/// The calling thread's stream, on our pool. Until the next call, primitives are made for and run on `threads` threads.
dnnl::stream& onednn_stream(int threads);

}  // namespace qfuse::kernels
