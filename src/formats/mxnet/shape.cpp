#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations shape_translations() { return {}; }

}  // namespace qfuse::mxnet
