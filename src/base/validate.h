// Checks values against their descriptions in base/options.h.
#pragma once

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/options.h"

namespace quantjit {

/// Joins names or numbers with commas, for messages.
template <class Range>
std::string comma_list(const Range& items) {
  std::string list;
  for (const auto& item : items) list += concat(list.empty() ? "" : ", ", item);
  return list;
}

// In each of these, `name` is the parts of what the message calls the value.

/// A caller may cast any number to an enum, so each is checked before it indexes a table.
template <class Enum, class... Name>
void require_enum(Enum value, const Name&... name) {
  require(is_enumerator(value), name..., " has no value ", static_cast<int>(value));
}

template <class T, class... Name>
void require_within(T value, Between<T> limit, const Name&... name) {
  require(value >= limit.low && value <= limit.high, name..., " is ", value, ", outside [",
          limit.low, ", ", limit.high, "]");
}

template <std::size_t kCount, class... Name>
void require_within(std::size_t value, const OneOf<kCount>& limit, const Name&... name) {
  if (std::ranges::find(limit.values, value) != limit.values.end()) return;
  fail(StatusCode::invalid_argument, name..., " is ", value, ", not one of ",
       comma_list(limit.values));
}

template <class T, class Limit>
void validate_field(const FieldName& field, const T& value, const Limit& limit) {
  if constexpr (kIsOptional<T>) {
    if (value) validate_field(field, *value, limit);
  } else if constexpr (std::is_enum_v<T>) {
    require_enum(value, field.prefix, field.label);
  } else if constexpr (!std::is_same_v<Limit, NoLimit>) {
    require_within(value, limit, field.prefix, field.label);
  }
}

/// Checks each field on its own, and then the rules between the fields of a `device`, an
/// `activation` or an `output`. Rules that tie other fields together belong to the operator.
template <Described Options>
void validate(const Options& options) {
  for_each_field(options, [](const FieldName& field, const auto& value, const auto& /*default*/,
                             const auto& limit) { validate_field(field, value, limit); });
  if constexpr (requires { options.device; }) validate(options.device);
  if constexpr (std::is_same_v<Options, Device>)
    require(!options.is_cpu() || options.index == 0, "the CPU's device index is 0, not ",
            options.index);
  if constexpr (requires { options.activation; }) {
    const Activation& clamp = options.activation;
    require(clamp.min <= clamp.max, "the activation clamps to [", clamp.min, ", ", clamp.max,
            "], which is empty");
  }
  if constexpr (requires { options.output; }) {
    const OutputFormat& format = options.output;
    require(format.type == FloatType::float16 ||
                (format.scale_log2 == 0 && format.overflow == Overflow::infinity),
            "an output scale and saturation need float16 output, not ", spelling(format.type));
  }
}

}  // namespace quantjit
