# shellcheck shell=bash disable=SC2154
# The Python package: its wheel, its tests and its benchmarks.

python_tools=$root/build/python-wheel/bin

# Builds the package as pip would, and copies cpuinfo and pthreadpool into it.
wheel() {
  need "${core_packages[@]}" python3-dev
  need_python wheel tools/dev/requirements-wheel.txt
  local package
  rm -rf build/wheel && mkdir -p build/wheel/licences
  for package in libcpuinfo0 libpthreadpool0 libfp16-dev; do
    cp "/usr/share/doc/$package/copyright" "build/wheel/licences/$package.txt"
  done
  # A build folder beside build/native shares its objects through ccache.
  CC=${CC:-cc} CMAKE_BUILD_PARALLEL_LEVEL=$jobs quietly "$python_tools/pip" wheel . --no-deps \
    -w build/wheel/plain -C build-dir=build/wheel-objects \
    -C cmake.define.CMAKE_C_COMPILER_LAUNCHER=ccache \
    -C cmake.define.TILEPACK_WERROR="${WERROR:-OFF}" \
    -C cmake.define.TILEPACK_BUNDLED_LICENCES="$root/build/wheel/licences"
  PATH=$python_tools:$PATH quietly auditwheel repair -w build/wheel build/wheel/plain/*.whl
  rm -r build/wheel/{plain,licences}
  echo build/wheel/*.whl
}

# install_wheel ENVIRONMENT [UV_ARGUMENTS...]: puts a fresh wheel in it, which it makes if need be.
install_wheel() {
  local uv=("$python_tools/uv" --cache-dir "$root/build/uv")
  [[ -e $1 ]] || quietly "${uv[@]}" venv --python "$python_tools/python" "$1"
  quietly "${uv[@]}" pip install --python "$1/bin/python" --reinstall-package tilepack \
    build/wheel/*.whl "${@:2}"
}

# run_pytest ENVIRONMENT
run_pytest() {
  install_wheel "$1" -r python/test/requirements.txt
  "$1/bin/python" -c 'import torch; print("PyTorch", torch.__version__)'
  "$1/bin/python" -m pytest -q -p no:cacheprovider python/test
}

# The wheel alone in a clean environment, and then beside PyPI's PyTorch.
test_python() {
  wheel
  local clean
  clean=$(mktemp -d)
  install_wheel "$clean/environment"
  "$clean/environment/bin/python" -I -c '
import tilepack
assert tilepack.matmul([1.0, 2.0], [3.0, 4.0]) == 11
ours = [line for line in open("/proc/self/maps") if "cpuinfo" in line or "pthreadpool" in line]
assert ours and all("tilepack.libs" in line for line in ours), ours'
  rm -r "$clean"
  run_pytest build/python-test
}

# The same tests beside conda-forge's PyTorch, which has LLVM's OpenMP in place of GNU's.
test_conda() {
  local folder=$root/build/python-conda
  if [[ ! -e $folder ]]; then
    command -v micromamba >/dev/null || die "conda-forge's PyTorch comes through micromamba"
    quietly micromamba create -y -p "$folder" -c conda-forge 'pytorch=*=cpu_mkl*'
  fi
  wheel
  run_pytest "$folder"
}

# bench_python models|numpy ARGUMENTS...
bench_python() {
  local script=bench/versus_numpy.py requirements=()
  if [[ $1 == models ]]; then script=bench/models.py requirements=(-r bench/requirements.txt); fi
  wheel >/dev/null
  install_wheel build/python-bench "${requirements[@]}"
  run build/python-bench/bin/python "$root/$script" "${@:2}"
}
