# shellcheck shell=bash
root=$PWD
need_for_tests() { :; }
build() {
  [[ -f build/$1/build.ninja ]] || cmake -G Ninja -B "build/$1" -DTILEPACK_BUILD_BENCHMARKS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  cmake --build "build/$1" -j "${JOBS:-$(nproc)}" --target "${@:2}"
}
