# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts. It moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/quantjit
peers=$cache/peers
arm_fbgemm=$cache/arm-fbgemm
venv=$cache/venv
bochs=$cache/bochs-3.0-r2 # A new revision makes set-up build it anew.
host_arch=$(uname -m)
foreign_arch=$([[ $host_arch == x86_64 ]] && echo aarch64 || echo x86_64)
foreign_root=$PWD/build/deps/$foreign_arch

# With paths relative to the build folder, all builds with the same flags share their objects.
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CCACHE_BASEDIR=$PWD CCACHE_DIR=$cache/ccache CCACHE_MAXSIZE=1G
sources_of_dependencies=("-DQUANTJIT_ASMJIT_DIR=$PWD/build/deps/asmjit" "-DQUANTJIT_CPUINFO_DIR=$PWD/build/deps/cpuinfo")

# Where each instruction set of src/base/isa_table.h runs. The host has it if /proc/cpuinfo shows the
# flag. The emulated CPU has nothing faster, so a kernel that strays beyond its instruction set
# crashes there. scripts/estimate simulates the llvm-mca cores.
#
# name       arch     flag         emulator  CPU model         llvm-mca cores
isa_table='
reference    x86_64   sse2         qemu      Nehalem
avx2         x86_64   avx2         qemu      max
avx_vnni     x86_64   avx_vnni     bochs     arrow_lake        alderlake sierraforest
avx512       x86_64   avx512vl     bochs     corei7_skylake_x  icelake-server znver4
avx512_vnni  x86_64   avx512_vnni  bochs     sapphire_rapids   icelake-server znver4
amx          x86_64   amx_int8     tiles     sapphire_rapids   sapphirerapids
neon         aarch64  asimd        qemu      cortex-a53        neoverse-n1 neoverse-v2
neon_dot     aarch64  asimddp      qemu      neoverse-n1       neoverse-n1 neoverse-v2
neon_i8mm    aarch64  i8mm         qemu      max               neoverse-v2
'

say() { printf '==> %s\n' "$*" >&2; }
die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local log status=0
  log=$(mktemp)
  "$@" >"$log" 2>&1 || status=$?
  ((status == 0)) || cat "$log" >&2
  rm -f "$log"
  return "$status"
}

# build PRESET "TARGET..." [CMAKE_OPTION...]
build() {
  local targets
  read -ra targets <<<"$2"
  say "Building $2 in build/$1"
  quietly cmake --preset "$1" "${@:3}"
  quietly cmake --build "build/$1" -j "$(nproc)" --target "${targets[@]}" -- --quiet
}

# Builds a wheel for the interpreter PYTHON, installs it under build/, and puts that on PYTHONPATH.
use_python_package() {
  local dir option options=()
  dir=$PWD/build/python-$("$1" -c 'import sys; print(sys.implementation.cache_tag)')
  say "Building the Python package in ${dir#"$PWD/"}"
  rm -rf "$dir/dist" "$dir/site"
  for option in "${sources_of_dependencies[@]}" -DQUANTJIT_WERROR=ON; do options+=(-C "cmake.define.${option#-D}"); done
  # Python names the compilers otherwise, which would hide the other builds' objects from ccache.
  CC=${CC:-cc} CXX=${CXX:-c++} quietly "$1" -m pip wheel . --no-deps --no-build-isolation -w "$dir/dist" -C "build-dir=$dir" "${options[@]}"
  quietly "$1" -m pip install --no-deps --target "$dir/site" "$dir"/dist/*.whl
  export PYTHONPATH=$dir/site
}

# Prints the CMake options that add the Python extension to a build without pip, one to a line.
python_extension_options() {
  printf '%s\n' -DQUANTJIT_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python" \
    "-Dnanobind_DIR=$("$venv/bin/python" -m nanobind --cmake_dir)"
}

# Makes a git repository of the working tree in DIR, so that changes count before they are committed.
snapshot_repository() {
  git init -q -b main "$1"
  git --git-dir="$1/.git" --work-tree=. add -A
  git -C "$1" -c user.name=test -c user.email=test@invalid commit -qm snapshot
}

build_dir() { [[ $1 == "$host_arch" ]] && echo build/release || echo "build/$1"; }

# Runs a program built for either architecture under QEMU: emulate ARCH CPU PROGRAM [ARG...]
emulate() {
  if [[ $1 == "$host_arch" ]]; then
    "qemu-$1" -cpu "$2" "${@:3}"
  else
    "qemu-$1" -cpu "$2" -L "/usr/$1-linux-gnu" \
      -E "LD_LIBRARY_PATH=/usr/$1-linux-gnu/lib:$foreign_root/usr/lib/$1-linux-gnu" "${@:3}"
  fi
}

# Prints the names of the library's instruction sets, and fails if one has no row in isa_table.
all_isas() {
  local isa isas
  isas=$(sed -nE 's/^    \{Isa::(\w+),.*/\1/p' src/base/isa_table.h)
  [[ -n $isas ]] || die "found no instruction sets in src/base/isa_table.h"
  for isa in $isas; do
    grep -q "^$isa " <<<"$isa_table" ||
      die "the instruction set $isa has no place to run; add a row to isa_table in scripts/common.sh"
  done
  echo "$isas"
}

# Sets arch, flag, emulator, model and mca_cores from the row of ISA.
read_isa_row() { read -r _ arch flag emulator model mca_cores < <(grep "^$1 " <<<"$isa_table"); }

host_has_isa() (
  read_isa_row "$1"
  [[ $arch == "$host_arch" ]] && grep -qw "$flag" /proc/cpuinfo
)

# Runs a test program for one instruction set, in an emulator if the host lacks it.
#   test_on_isa ISA PROGRAM [ARG...]
test_on_isa() (
  read_isa_row "$1"
  local runs_on=$emulator share=0.2
  if host_has_isa "$1"; then runs_on=host share=${QUANTJIT_FUZZ_SCALE:-1}; fi
  QUANTJIT_TEST_ISAS=$1 QUANTJIT_FUZZ_SCALE=$share run_programs "$runs_on" "$arch" "$model" "${@:2}"
)

# Runs programs one after another until one fails. EMULATOR is host, qemu, bochs, or tiles for
# test/amx, which runs in Bochs if the host lacks AVX-512.
#   run_programs EMULATOR ARCH MODEL PROGRAM [ARG...] [--and PROGRAM [ARG...]]...
run_programs() {
  if [[ $1 == tiles ]]; then
    local tiles
    tiles=$PWD/$(build_dir "$2")/test/amx/libamx_emulator.so
    build "$(basename "$(build_dir "$2")")" amx_emulator
    if host_has_isa avx512_vnni; then
      LD_PRELOAD=$tiles run_programs host "${@:2}"
    else
      PRELOAD_IN_GUEST=$tiles run_programs bochs "${@:2}"
    fi
    return
  fi
  if [[ $1 == bochs ]]; then
    scripts/run-in-bochs "${@:3}"
    return
  fi
  local word command=() runner=()
  [[ $1 == host ]] || runner=(emulate "$2" "$3")
  for word in "${@:4}" --and; do
    if [[ $word == --and ]]; then
      "${runner[@]}" "${command[@]}" || return
      command=()
    else
      command+=("$word")
    fi
  done
}
