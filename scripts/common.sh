# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts. It moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/quantjit
peers=$cache/peers
venv=$cache/venv
host_arch=$(uname -m)
foreign_arch=$([[ $host_arch == x86_64 ]] && echo aarch64 || echo x86_64)
foreign_root=$PWD/build/deps/$foreign_arch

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
  local dir
  dir=$PWD/build/python/$("$1" -c 'import sys; print(sys.implementation.cache_tag)')
  say "Building the Python package in ${dir#"$PWD/"}"
  rm -rf "$dir/dist" "$dir/site"
  quietly "$1" -m pip wheel . --no-deps --no-build-isolation -w "$dir/dist" -C "build-dir=$dir/cmake" \
    -C "cmake.args=-DQUANTJIT_ASMJIT_DIR=$PWD/build/deps/asmjit;-DQUANTJIT_WERROR=ON;-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
  quietly "$1" -m pip install --no-deps --target "$dir/site" "$dir"/dist/*.whl
  export PYTHONPATH=$dir/site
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

# Runs x86-64 programs on this CPU if it has AVX-512 VNNI, or else on an emulated one.
#   with_vnni PROGRAM [ARG...] [--and PROGRAM [ARG...]]...
with_vnni() {
  if ! grep -qw avx512_vnni /proc/cpuinfo; then
    scripts/run-on-avx512 "$@"
    return
  fi
  local word command=()
  for word in "$@" --and; do
    if [[ $word == --and ]]; then
      "${command[@]}" || return
      command=()
    else
      command+=("$word")
    fi
  done
}
