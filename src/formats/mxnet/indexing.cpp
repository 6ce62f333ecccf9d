#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations indexing_translations() { return {}; }

}  // namespace qfuse::mxnet
