#pragma once

#include <functional>
#include <map>
#include <string>

namespace quantjit::model {

/// The free-form keys and values in the header of a safetensors file.
using Metadata = std::map<std::string, std::string, std::less<>>;

}  // namespace quantjit::model
