#include <quantjit/interaction.h>

#include "base/checks.h"
#include "interaction/engine.h"
#include "jit/isa_choice.h"

namespace quantjit {
namespace {

InteractionDesc checked_interaction(const DotInteractionShape& shape,
                                    const DotInteractionOptions& options) {
  validate(shape);
  validate(options);
  return {shape, options};
}

InteractionCall checked_interaction_call(const InteractionDesc& desc, std::span<const float> in,
                                         std::size_t batch, std::span<float> out,
                                         const DotInteractionRunOptions& options) {
  require_stream_suits(desc.options.device, options.stream);
  const std::size_t dim = desc.shape.dim;
  const bool is_split = !options.first.empty();
  const std::size_t width = (desc.shape.features - (is_split ? 1 : 0)) * dim;
  const std::size_t in_stride = options.in_stride == 0 ? width : options.in_stride;
  const std::size_t out_stride = options.out_stride == 0 ? desc.outputs() : options.out_stride;
  const std::size_t in_extent = matrix_extent(batch, width, in_stride, "the input");
  const std::size_t out_extent = matrix_extent(batch, desc.outputs(), out_stride, "the output");
  require_size(in, in_extent, "the input");
  require_size(out, out_extent, "the output");
  require_apart(out.first(out_extent), in.first(in_extent), "the input");
  if (!is_split)
    return {{in.data(), in.data() + (batch == 0 ? 0 : dim)},
            in_stride,
            in_stride,
            out.data(),
            out_stride,
            batch,
            options.stream};
  require_size(options.first, batch * dim, "the first feature");
  require_apart(out.first(out_extent), options.first.first(batch * dim), "the first feature");
  return {{options.first.data(), in.data()},
          dim,
          in_stride,
          out.data(),
          out_stride,
          batch,
          options.stream};
}

}  // namespace

struct DotInteraction::Impl {
  explicit Impl(const InteractionDesc& checked)
      : desc(checked),
        isa(choose_isa(desc.options.isa, desc.options.device)),
        engine(engine_for(backend_of(isa.isa, desc.options.device), desc)) {}

  InteractionDesc desc;
  IsaChoice isa;
  InteractionEnginePtr engine;
};

Result<DotInteraction> DotInteraction::create(const DotInteractionShape& shape,
                                              const DotInteractionOptions& options) {
  return guarded(
      [&] { return DotInteraction(make_plan<Impl>(checked_interaction(shape, options))); });
}

Status DotInteraction::run(std::span<const float> in, std::size_t batch, std::span<float> out,
                           const DotInteractionRunOptions& options) const {
  return guarded([&] {
    impl_->engine->run(checked_interaction_call(impl_->desc, in, batch, out, options),
                       options.executor);
  });
}

std::size_t DotInteraction::outputs() const { return impl_->desc.outputs(); }
const DotInteractionShape& DotInteraction::shape() const { return impl_->desc.shape; }
const DotInteractionOptions& DotInteraction::options() const { return impl_->desc.options; }
Isa DotInteraction::isa() const { return impl_->isa.isa; }
std::string_view DotInteraction::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
