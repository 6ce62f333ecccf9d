#include "kernels/onednn/gram.hpp"

#include "base/error.hpp"
#include "kernels/onednn/context.hpp"

namespace qfuse::kernels {

void add_gram_matrix(const float* matrix, int64_t rows, int64_t columns, float* gram) {
  onednn_stream(1);
  const dnnl::status status =
      dnnl::sgemm('T', 'N', columns, columns, rows, 1, matrix, columns, matrix, columns, 1, gram, columns);
  require(status == dnnl::status::success, "oneDNN could not multiply a matrix of {} by {}", rows, columns);
}

}  // namespace qfuse::kernels
