"""The faults that plant_faults.py plants. Each replaces some text in a file under src."""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    gpu_tests: str = ""  # For a GPU's kernel, the tests that the emulator is to run.
    isa: str = ""  # The one instruction set to test, in an emulator if the host lacks it.


VECTORS = "jit/x86/vector_emitter.cc"
WALKER = "embedding/kernel/row_walker.cc"
IDS = "embedding/kernel/id_window.cc"
KEYS = "embedding/key_translator.cc"
INLINE = "rows/quantize/inline_quantizer.cc"
FLOAT8 = "rows/x86/float8_decoder.cc"
BOUND = "top_k/bound.h"
KEPT = "compat/fbgemm_generate.cc"
FAULTS = [
    Fault(
        "tail stored whole",
        "jit/output_stage.cc",
        "std::min(e.lanes(), count - first)",
        "e.lanes()",
    ),
    Fault(
        "index bound off by one", WALKER, "above_equal, index_limit_,\n", "above, index_limit_,\n"
    ),
    Fault(
        "row map bound off by one",
        WALKER,
        "above_equal, e_.arg(offsetof(Args, table.rows)),\n",
        "above, e_.arg(offsetof(Args, table.rows)),\n",
    ),
    Fault(
        "look-ahead reads past the indices",
        WALKER,
        "above_equal, attempt.limit, done",
        "above, attempt.limit, done",
    ),
    Fault("look-ahead trusts a bad index", WALKER, "if (checks_indices()) e_", "if (false) e_"),
    Fault("remainder not corrected", IDS, "e_.apply(IntOp::min, id, r_.spare);", ""),
    Fault("remainder ignores the sign", IDS, "e_.add(id, r_.spare);", ""),
    Fault("keys: likely row trusted", KEYS, " && RowSlots::key_beside(row) == key", ""),
    Fault("keys: overlay ignored", KEYS, " && !view_.is_redirected(key)", ""),
    Fault(
        "pair sums restart",
        "interaction/pair_generator.cc",
        "if (!spec_.continues) return",
        "if (true) return",
    ),
    Fault("cross term dropped", "linear/cross_stage.cc", "e_.add(result, result, term);", ""),
    Fault("id window not rewound", WALKER, "if (window_) window_->rewind();", ""),
    Fault("id window too short", IDS, "e_.add(r_.scratch, reach_);", "e_.sub(r_.scratch, 1);"),
    Fault(
        "overlay chain cut short",
        "rows/live/overlay_search.cc",
        "e_.jump_if(spare_, Cond::not_equal, 0, top);",
        "",
    ),
    Fault(
        "update does not wait", "rows/live/live_rows.cc", "readers_.wait_for_earlier_readers();", ""
    ),
    Fault("second slice misplaced", "embedding/kernel/slices.cc", "last, -step}", "last, step}"),
    Fault(
        "lane limit one too high",
        "ref/headroom.h",
        "32767 / top_activation",
        "1 + 32767 / top_activation",
    ),
    Fault("chain not widened", "gemm/int8/x86/chain_products.cc", "{0x00010001U}", "{0x00000001U}"),
    Fault(
        "eighth bit in fast",
        "gemm/int8/activation_generator.cc",
        "top_code() < 255",
        "top_code() < 127",
    ),
    Fault(
        "sweep keeps its bias",
        "gemm/float/tile_generator.cc",
        "(output.bias, spec_.columns *",
        "(output.bias, 0 *",
    ),
    Fault(
        "streamed to one place",
        "batch_norm/normalize_generator.cc",
        "at(out_) + i *",
        "at(out_) + 0 *",
    ),
    Fault("r15 clobbered", "jit/x86/scalar_emitter.cc", ", x86::r15};", "};"),
    Fault(
        "int32 zero-extended",
        "jit/x86/scalar_emitter.cc",
        "movsxd(native(dst),",
        "mov(native(dst).r32(),",
    ),
    Fault("fp16 truncated", VECTORS, "kNearestEven = 0", "kNearestEven = 3"),
    Fault(
        "bf16 ties not to even",
        VECTORS,
        "as_.vpsrld(full(sum), full(sum), 31)",
        "as_.vpsrld(full(sum), full(sum), 32)",
    ),
    Fault(
        "upper clamp drops NaN",
        VECTORS,
        "VecOp::min, value, bound, value",
        "VecOp::min, value, value, bound",
    ),
    Fault("inline code 256", INLINE, "e_.constant(127.0F)", "e_.constant(128.0F)"),
    Fault("inline bias keeps -0", INLINE, "e_.add(bias_, bias_, zero);", ""),
    Fault("inline rows left to the reference", INLINE, "Magnitude, fits)", "Magnitude, refused)"),
    Fault("inline bias rounded up", "ref/inline_rows.cc", "(min, min < 0)", "(min, false)"),
    Fault("activation code 256", "gemm/int8/x86/widening_product.cc", "table(255)", "table(256)"),
    Fault(
        "cross term omits a partial step",
        "gemm/int8/x86/winograd_product.cc",
        "ceil_div(count, kInt8Step)",
        "count / kInt8Step",
    ),
    Fault(
        "column sums overflow int16", "gemm/int8/layout.h", "segment() <= 256", "segment() <= 300"
    ),
    Fault(
        "kernel name confuses -0 and +0",
        "jit/kernel_name.h",
        "text.size(), value)",
        "text.size(), value + 0.0F)",
    ),
    Fault(
        "batch norm sums other blocks",
        "batch_norm/statistics.cc",
        "using ref::kValuesPerLane;",
        "constexpr std::size_t kValuesPerLane = 2048;",
    ),
    Fault(
        "output may overlap the weights",
        "embedding/lookup_plan.cc",
        'require_apart(written, lookups.weights, "the weights");',
        "",
    ),
    Fault(
        "sizes may wrap",
        "base/checks.h",
        "!__builtin_mul_overflow(a, b, &product) &&",
        "(product = a * b, true) &&",
    ),
    Fault(
        "input stride not counted",
        "linear/linear.cc",
        "require_size(in, in_extent,",
        "require_size(in, rows * shape.inputs,",
    ),
    Fault(
        "convolution output unchecked",
        "conv/conv2d.cc",
        "require_size(out, out_size,",
        "require_size(out, 0,",
    ),
    Fault("negative variance accepted", "batch_norm/inference.cc", "variance >= 0 && ", ""),
    Fault(
        "reversed range in a file", "model/safetensors_reader.cc", " && range[0] <= range[1]", ""
    ),
    Fault(
        "float8: NaN read as 480",
        FLOAT8,
        "as_.vpaddw(carry, bits, words(1U << widening_.shift));",
        "as_.vmovaps(carry, bits);",
    ),
    Fault(
        "float8: tail read whole",
        FLOAT8,
        "load_bytes(dst, codes, count)",
        "load_bytes(dst, codes, whole)",
    ),
    Fault(
        "float8: subnormals rounded finely",
        "rows/quantize/float8_quantizer.cc",
        "e_.apply(VecOp::max, power, power, least_normal_);",
        "",
    ),
    Fault("float8: limit a step too high", "ref/float8.cc", "format)) / 2;", "format)) * 2;"),
    Fault(
        "header: bf16 loses a NaN",
        "embedding/kernel/bag_pooler.cc",
        "e_.maximum(value, nan_or_least);",
        "",
    ),
    Fault(
        "header: kept kernel of another ISA",
        KEPT,
        "isa == wanted_isa && ",
        "(isa == wanted_isa || true) && ",
    ),
    Fault(
        "header: kept kernel of other options",
        KEPT,
        "are_equal(config, wanted_config)",
        "first_slot(config) == first_slot(wanted_config)",
    ),
    Fault(
        "header: copies one row too far",
        "compat/fbgemm_row_copy.cc",
        "(index) >= rows)",
        "(index) > rows)",
    ),
    Fault(
        "header: copy looks past the indices",
        "compat/fbgemm_row_copy.cc",
        "kRowsAhead < count",
        "kRowsAhead <= count",
    ),
    Fault("header: remap looks past the indices", "compat/fbgemm_remap.cc", "last - 1)", "last)"),
    Fault("header: remap drops row 0", "compat/fbgemm_remap.cc", "entry != -1", "entry > 0"),
    Fault(
        "header: Ref takes the last zero",
        "compat/fbgemm_quantize.cc",
        "std::min(range.min, row[i])",
        "std::min(row[i], range.min)",
    ),
    Fault("header: Ref fuses", "compat/fbgemm_quantize.cc", "if (!rows.is_ref) {", "if (true) {"),
    Fault(
        "prefetch into L1 reads past the indices",
        WALKER,
        "limit_for(ahead.rows_into_l1)",
        "limit_for(ahead.rows_into_l1 - 1)",
    ),
    Fault(
        "GPU: float8 NaN read as 480",
        "rows/cuda/decoder.cuh",
        "+ 0x00800080",
        "+ 0x00000080",
        "*Float8*",
    ),
    Fault(
        "GPU: bias block off by one",
        "embedding/cuda/short_bags.cuh",
        "place + i + 1 + kBiasBlock",
        "place + i + kBiasBlock",
        "GpuLookups.*",
    ),
    Fault(
        "GPU: bags of one lose their bias",
        "embedding/cuda/single_bags.cuh",
        "Rows::kSumsBiases ? entry.bias : Rows::nothing()",
        "Rows::nothing()",
        "*BagsOfOne*",
    ),
    Fault(
        "GPU: carry off by one",
        "embedding/cuda/long_bags.cuh",
        "(run > 0 ? 1 : 0)",
        "0",
        "*LongBags*",
    ),
    Fault(
        "GPU: runs put off lose paddings",
        "embedding/cuda/long_bags.cuh",
        "totals.paddings += slots[i].paddings",
        "totals.paddings += 0",
        "*LongBags*",
    ),
    Fault(
        "GPU: index bound off by one",
        "embedding/cuda/request.cuh",
        "row >= table.index_limit",
        "row > table.index_limit",
        "GpuLookup*",
    ),
    Fault(
        "GPU: any fault wins",
        "rows/cuda/faults.cuh",
        "fault.bag << 32 |",
        "(~fault.bag << 32) |",
        "GpuLookupErrors.*",
    ),
    Fault(
        "GPU: copies not awaited",
        "cuda/pipeline.cuh",
        "await_copies<kStages - 2>",
        "await_copies<kStages - 1>",
        "GpuConv2d.*",
    ),
    Fault(
        "GPU: barrier missing",
        "linear/cuda/code_tile.cuh",
        "    sync_block();\n    tile.share_sums();",
        "    tile.share_sums();",
        "GpuLinear.*",
    ),
    Fault(
        "GPU: zero points ignored",
        "linear/cuda/code_tile.cuh",
        "product -= weight.zero_point * input.centred_sum",
        "product -= 0",
        "GpuLinear.*",
    ),
    Fault(
        "GPU: padding changes a zero's sign",
        "conv/cuda/engine.cc",
        "value == 0 && std::signbit(value)",
        "value != value",
        "GpuConv2d.*",
    ),
    Fault("top-k: bound forgets rounding", BOUND, "top_code * (lost + ", "top_code * (0 * lost + "),
    Fault("top-k: bound has no margin", BOUND, "0x1p-19 * magnitude(steps) +", ""),
    Fault("top-k: bound trusts any row", "top_k/prefilter.cc", "flaws |= ", "flaws &= "),
    Fault("top-k: ties go to the last row", "top_k/ranking.h", "~row;", "row;"),
    Fault("top-k: overlay ignored", "top_k/spans.cc", "table.overlay != nullptr &&", "false &&"),
    Fault("top-k: chunks in order", "top_k/ranking.h", "count * 618 / 1000 + 1", "1"),
    Fault(
        "GPU: search rounds narrow codes in order",
        "top_k/cuda/prepare.cuh",
        "weights[place_of(i)]",
        "weights[i]",
        "GpuSearch.*",
    ),
    Fault(
        "GPU: plane boundary off by one",
        "batch_norm/cuda/normalize.cuh",
        "i < place.left_in_plane ?",
        "i <= place.left_in_plane ?",
        "GpuBatchNorm.*",
    ),
]
