# shellcheck shell=bash
# Packages and build folders, for ./dev and .ci/run. Both start in the root of the checkout.

root=$PWD
jobs=${JOBS:-$(nproc)}

core_packages=(cmake ninja-build gcc libc6-dev libcpuinfo-dev libpthreadpool-dev libfp16-dev)
full_packages=("${core_packages[@]}" g++ libgtest-dev libbenchmark-dev libjansson-dev pkg-config
  python3 ocl-icd-opencl-dev)

die() {
  echo "dev: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need PACKAGE...: installs those that are missing.
need() {
  if ! command -v dpkg-query >/dev/null; then
    echo "dev: this is not Debian, so make sure that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "dev: installing ${missing[*]}" >&2
  # One unreachable third-party source need not stop the installation.
  as_root apt-get -qq update >&2 || true
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

# configure VARIANT: prepares build/VARIANT.
configure() {
  local options=(-DTILEPACK_BUILD_TESTS=ON -DTILEPACK_BUILD_BENCHMARKS=OFF)
  case $1 in
    demo)
      need "${core_packages[@]}"
      options=(-DTILEPACK_BUILD_TESTS=OFF -DTILEPACK_BUILD_QUEUE=OFF)
      ;;
    native)
      need "${full_packages[@]}"
      options+=(-DTILEPACK_BUILD_BENCHMARKS=ON)
      ;;
    *) die "no build variant is called $1" ;;
  esac
  quietly cmake -G Ninja -B "build/$1" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DTILEPACK_WERROR="${WERROR:-OFF}" "${options[@]}"
}

# build VARIANT [TARGET...]
build() {
  configure "$1"
  ninja -C "build/$1" -j "$jobs" "${@:2}" >&2
}
