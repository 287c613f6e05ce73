"""The faults in code that only NEON, AVX-512 or AMX runs."""

from faults import FLOAT8, VECTORS, Fault

A64 = "jit/neon/scalar_emitter.cc"
NEON = "jit/neon/neon_emitter.cc"
NEON_FLOAT8 = "rows/neon/float8_decoder.cc"
NEON_PRODUCTS = "gemm/int8/neon/products.cc"
AMX = "gemm/int8/x86/amx_generator.cc"
AVX512 = "jit/x86/avx512_emitter.cc"
X86_ROWS = "rows/x86/row_decoder.cc"

# Each has the name, the file, the right text and the wrong one.
BY_ISA = {
    "neon": [
        ("int32 zero-extended", A64, "ldrsw(native(dst),", "ldr(native(dst).w(),"),
        ("d14 and d15 clobbered", A64, "id < 16; id += 2", "id < 14; id += 2"),
        ("x27 and x28 clobbered", A64, "id < 29; id += 2", "id < 27; id += 2"),
        ("signed bound", A64, "a64::CondCode::kHS", "a64::CondCode::kGE"),
        ("signed minimum", A64, "other, a64::CondCode::kLO", "other, a64::CondCode::kLT"),
        ("signed high product", A64, "umulh", "smulh"),
        ("unscaled offset too high", A64, "mem.offset < 256", "mem.offset <= 257"),
        ("unscaled offset too low", A64, "mem.offset >= -256", "mem.offset >= -257"),
        (
            "tail moved whole",
            NEON,
            "offset = std::bit_floor(bytes);",
            "offset = std::bit_ceil(bytes);",
        ),
        ("bf16 ties not to even", NEON, "s4(other), 31)", "s4(other), 32)"),
        ("bf16 loses a NaN", NEON, "as_.orn(b16(sum), b16(sum), b16(other));", ""),
        ("codes round ties away", NEON, "fcvtns", "fcvtas"),
        ("clamp takes the bound's zero", NEON, "fcmgt", "fcmge"),
        ("max drops NaN", NEON, "kIdFmax_v", "kIdFmaxnm_v"),
        ("min of neighbours", NEON, "kIdFmin_v", "kIdFminp_v"),
        ("codes wrap", NEON, "as_.sqxtun(", "as_.xtn("),
        (
            "float8 NaN read as 480",
            NEON_FLOAT8,
            "as_.add(carry.h8(), bits.h8(), v(last_place_).h8());",
            "as_.mov(carry.b16(), bits.b16());",
        ),
        (
            "wide float8 loses its sign",
            NEON_FLOAT8,
            "as_.sshll(bits.h8(), bits.b8(), widening_.shift - 16)",
            "as_.ushll(bits.h8(), bits.b8(), widening_.shift - 16)",
        ),
        ("inline bits misplaced", "rows/neon/row_decoder.cc", "i % 8;", "i % 7;"),
        ("chain widened unsigned", NEON_PRODUCTS, "saddw2", "uaddw2"),
    ],
    "neon_dot": [
        (
            "int4 keeps its neighbour",
            NEON_PRODUCTS,
            "repeated_byte(n, 0xf0)",
            "repeated_byte(n, 0xf8)",
        )
    ],
    "neon_i8mm": [("codes taken as signed", NEON_PRODUCTS, ".usmmla(", ".smmla(")],
    "avx512": [
        ("mask a byte too wide", AVX512, "{1} << bytes)", "{2} << bytes)"),
        ("NaN not marked", AVX512, "kUNORD_Q", "kFALSE_OQ"),
        ("reduction skips a quarter", AVX512, "0b10'11'00'01", "0b11'10'00'01"),
        ("merged codes saturate", AVX512, "kIdVpmovwb", "kIdVpmovswb"),
        ("code groups out of order", VECTORS, "i % groups * 4 + i / groups", "i % 2 * 4 + i / 2"),
        ("int4 order not restored", X86_ROWS, "if (order_)", "if (false)"),
        ("inline terms from two bits", X86_ROWS, "0x01010101U", "0x01010103U"),
        ("float8 halves alike", FLOAT8, "bits, 1);", "bits, x_.isa().has(kAvx512) ? 0 : 1);"),
    ],
    "amx": [
        ("codes taken as signed", AMX, ".tdpbusd(", ".tdpbssd("),
        ("row 17 left out", AMX, "Cond::below_equal, kTileRowCount,", "Cond::below_equal, 17,"),
        ("sums overwritten early", AMX, "ceil_div(kTiledRows, steps)", "kTiledRows / steps"),
        ("int4 widened one step late", AMX, "if (widens_next) widen", "if (false) widen"),
        ("tile not padded", "gemm/int8/activation_generator.cc", "stored >= spec_", "64 >= spec_"),
        ("totals start at 1", "gemm/int8/x86/amx_epilogue.cc", "constant(-0.0F)", "constant(1)"),
        ("search without starts", "top_k/x86/amx_prefilter.cc", "Bytes, 0)", "Bytes, 256)"),
        ("weights a row short", "jit/x86/tiles.cc", "depth / 4 :", "depth / 4 - 1 :"),
    ],
    "avx512_vnni": [
        ("int4 keeps its neighbour", "gemm/int8/x86/vnni_product.cc", "0xf0f0f0f0", "0xf8f0f0f0")
    ],
}
FAULTS = [
    Fault(f"{isa}: {name}", file, right, wrong, isa=isa)
    for isa, faults in BY_ISA.items()
    for name, file, right, wrong in faults
]
