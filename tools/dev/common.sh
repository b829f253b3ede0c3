# shellcheck shell=bash disable=SC2154
# Packages and build folders. ./dev sources this from the root of the checkout.

root=$PWD
jobs=${JOBS:-$(nproc)}
architecture=$(uname -m)

# The variants compile many files alike, and ccache lets them share the results.
export CCACHE_DIR=${CCACHE_DIR:-$root/build/ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
export CCACHE_IGNOREOPTIONS=-std=c11 # Versions of CMake put it in different places.
mkdir -p build "$CCACHE_DIR"

core_packages=(cmake ninja-build ccache gcc libc6-dev libcpuinfo-dev libpthreadpool-dev libfp16-dev)
test_packages=("${core_packages[@]}" g++ pkg-config libgtest-dev libbenchmark-dev libjansson-dev
  ocl-icd-opencl-dev pocl-opencl-icd)
clang_packages=("${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19)

die() {
  echo "dev: $*" >&2
  exit 1
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

# need PACKAGE...: installs those that are missing.
need() {
  if ! command -v dpkg-query >/dev/null; then
    echo "dev: this is not Debian; make sure that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=(flock build/apt.lock)
  for package; do
    [[ $(dpkg-query -Wf ' ${db:Status-Status}' "$package" 2>/dev/null) == *" installed"* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "dev: installing ${missing[*]}" >&2
  ((EUID == 0)) || as_root+=(sudo)
  # An unreachable third-party source need not stop the installation.
  "${as_root[@]}" apt-get -qq update >&2 || true
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
}

# need_python NAME REQUIREMENTS: keeps a virtual environment in build/python-NAME.
need_python() {
  local folder=build/python-$1
  cmp -s "$2" "$folder/requirements.txt" && return
  need python3 python3-venv
  echo "dev: installing $2 into $folder" >&2
  python3 -m venv "$folder"
  quietly "$folder/bin/pip" install -r "$2"
  cp "$2" "$folder/requirements.txt"
}

# Unpacks Debian's arm64 libraries into build/sysroot, leaving the system's own packages alone.
need_arm_sysroot() (
  need "${core_packages[@]}" g++-aarch64-linux-gnu qemu-user
  exec 9>build/sysroot.lock && flock 9
  [[ ! -e build/sysroot/complete ]] || return 0
  local apt=$root/build/sysroot/apt deb
  local options=(-qy -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o Dir::State="$apt" -o Dir::State::status=/dev/null -o Dir::Cache="$apt")
  echo "dev: fetching arm64 libraries" >&2
  mkdir -p "$apt/lists/partial" "$apt/archives/partial"
  quietly apt-get "${options[@]}" update || true
  quietly apt-get "${options[@]}" install --download-only --no-install-recommends \
    libcpuinfo-dev libpthreadpool-dev libfp16-dev libgtest-dev libbenchmark-dev
  # The C and C++ runtimes stay out, because the cross compiler has its own.
  for deb in "$apt"/archives/lib{cpuinfo,pthreadpool,fp16,gtest,benchmark}*.deb; do
    dpkg-deb -x "$deb" build/sysroot
  done
  rm -r "$apt"
  touch build/sysroot/complete
)

# Unpacks Debian's smallest Linux kernel as build/guest/linux, for Bochs to boot. Installing the
# package would change how this machine boots.
need_bochs_guest() (
  need bochs bochs-term bochsbios vgabios isolinux syslinux-common genisoimage cpio busybox-static
  mkdir -p build/guest
  cd build/guest || exit
  exec 9>lock && flock 9
  [[ ! -e linux ]] || return 0
  echo "dev: fetching a Linux kernel" >&2
  quietly apt-get download "$(apt-cache depends linux-image-cloud-amd64 |
    sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')"
  dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >linux.part
  rm linux-image-*.deb
  mv linux.part linux
)

# The instruction sets that this processor can run, as a CMake list. Empty stands for all.
runnable_sets() {
  [[ $architecture == x86_64 ]] || return 0
  local pair
  printf portable
  for pair in avx:avx f16c:f16c avx2:avx2 avxvnni:avx_vnni avx512:avx512bw avx512vnni:avx512_vnni \
    avx512bf16:avx512_bf16; do
    if grep -qw "${pair#*:}" /proc/cpuinfo; then printf ';%s' "${pair%:*}"; fi
  done
}

# configure VARIANT: prepares build/VARIANT.
configure() {
  local folder=build/$1
  local options=(-DTILEPACK_WERROR="${WERROR:-OFF}" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache)
  local tests=-DTILEPACK_BUILD_TESTS=ON benchmarks=-DTILEPACK_BUILD_BENCHMARKS=ON
  local clang=(-DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19)
  local sanitized=("-DTILEPACK_SANITIZE=address,undefined" "-DTILEPACK_INSTRUCTION_SETS=$(runnable_sets)")
  local library_only=(-DTILEPACK_BUILD_TESTS=OFF -DTILEPACK_BUILD_EXAMPLES=OFF)
  local ggml=(-DTILEPACK_BUILD_GGML=ON -DTILEPACK_BUILD_QUEUE=OFF
    "-DTILEPACK_INSTRUCTION_SETS=$(runnable_sets)")
  local cross=(--toolchain cmake/aarch64.cmake -DCMAKE_FIND_ROOT_PATH="$root/build/sysroot")
  local x86_cpus="Nehalem;SandyBridge;Haswell" arm_cpus="cortex-a53;cortex-a76;max"
  [[ $architecture == x86_64 ]] || x86_cpus=$arm_cpus

  case $1 in
    minimal) # The native build, with only the packages that the library needs.
      need "${core_packages[@]}"
      folder=build/native
      ;;
    native)
      need "${test_packages[@]}"
      options+=("$tests" "$benchmarks" -DTILEPACK_EMULATED_CPUS="$x86_cpus")
      ;;
    shared)
      need "${core_packages[@]}"
      options+=("${library_only[@]}" -DBUILD_SHARED_LIBS=ON)
      ;;
    clang) # The tests stay with g++, whose objects are in the cache.
      need "${clang_packages[@]}"
      options+=("$tests" -DCMAKE_C_COMPILER=clang-19)
      ;;
    asan)
      need "${clang_packages[@]}"
      options+=("$tests" "${clang[@]}" "${sanitized[@]}")
      ;;
    fuzz)
      need "${clang_packages[@]}"
      options+=("$tests" "$benchmarks" "${clang[@]}" "${sanitized[@]}" -DTILEPACK_BUILD_FUZZERS=ON)
      ;;
    lint) # Never built. It has a compile command for every source and instruction set.
      need "${clang_packages[@]}"
      options+=("$tests" "$benchmarks" "${clang[@]}" "-DTILEPACK_SANITIZE=address,undefined"
        -DTILEPACK_BUILD_FUZZERS=ON)
      ;;
    tsan) # Threads share work alike on every set. Unlike clang, gcc checks whole vectors.
      need "${test_packages[@]}"
      options+=("$tests" -DTILEPACK_SANITIZE=thread "-DTILEPACK_INSTRUCTION_SETS=avx2;neon")
      ;;
    llama) # For the llama.cpp that the caller has found.
      need "${core_packages[@]}"
      options+=("${library_only[@]}" "${ggml[@]}" -Dggml_DIR="$ggml_dir")
      ;;
    llama-test)
      need "${core_packages[@]}" g++ libgtest-dev
      need_conda_llama
      options+=("$tests" "${ggml[@]}" -Dggml_DIR="$conda_llama/lib/cmake/ggml")
      ;;
    arm)
      need_arm_sysroot
      options+=("$tests" "$benchmarks" "${cross[@]}" -DTILEPACK_EMULATED_CPUS="$arm_cpus")
      ;;
    arm-clang)
      need "${clang_packages[@]}"
      need_arm_sysroot
      options+=("${library_only[@]}" "${cross[@]}" "${clang[@]}")
      ;;
    *) die "no build variant is called $1" ;;
  esac
  # Stages that run side by side may ask for the same variant.
  quietly flock "$folder.lock" cmake -G Ninja -B "$folder" "${options[@]}"
}

# build VARIANT [TARGET...]
build() {
  configure "$1"
  local folder=build/${1/minimal/native}
  flock "$folder.lock" ninja -C "$folder" -j "$jobs" "${@:2}" >&2
}
