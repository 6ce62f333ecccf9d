#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations recurrent_translations() { return {}; }

}  // namespace qfuse::mxnet
