# shellcheck shell=bash disable=SC2154
# The test suites, in each build variant.

# run_tests VARIANT CTEST_ARGUMENTS...
run_tests() {
  # Sanitizers' shadow memory may collide with a randomized address space.
  local launcher=()
  if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  GTEST_BRIEF=1 "${launcher[@]}" ctest --test-dir "build/$1" -j "$jobs" --output-on-failure \
    --no-tests=error --timeout 900 "${@:2}"
}

test_native() {
  build native
  run_tests native -LE emulated
}

test_emulated() {
  need qemu-user
  build native
  run_tests native -L emulated
}

# The tests of every kernel up to AVX-512 VNNI: on this processor if it can, and otherwise in Bochs.
test_avx512() {
  [[ $architecture == x86_64 ]] || die "the AVX-512 kernels are built only on x86-64"
  local launcher=(env) log=build/native/avx512.log
  build native tilepack_test
  if ! grep -qw avx512_vnni /proc/cpuinfo; then
    need_bochs_guest
    launcher=(tools/dev/bochs.sh build/guest/linux TILEPACK_TEST_LIGHT=1)
  fi
  "${launcher[@]}" build/native/bin/tilepack_test --gtest_filter='*Kernel*' --gtest_brief=1 \
    --gtest_color=no | tee "$log" | grep -v '^kernel '
  grep -q '^kernel ran: .*__avx512vnni$' "$log" || die "no AVX-512 VNNI kernel ran"
  echo "$(grep -c '^kernel ran: .*__avx512' "$log") AVX-512 kernels ran"
}

test_clang() {
  build clang
  run_tests clang -L uncapped
}

test_asan() {
  build asan
  run_tests asan -L uncapped
  TILEPACK_TEST_LIGHT=1 run_tests asan -LE uncapped
}

test_tsan() {
  build tsan
  TILEPACK_TEST_LIGHT=1 run_tests tsan -L uncapped
}

test_arm() {
  local variant=arm
  [[ $architecture != aarch64 ]] || variant=native
  need qemu-user
  build "$variant"
  [[ $variant == native ]] || export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
  run_tests "$variant"
  awk -f tools/dev/kernels_run.awk "build/$variant/Testing/Temporary/LastTest.log"
}

# run_bazel PROGRAM COMMAND ARGUMENTS...
run_bazel() {
  need "${test_packages[@]}" bazel-bootstrap bazel-skylib
  CC=/usr/lib/ccache/gcc "$1" --batch "${@:2}" --jobs="$jobs" \
    --test_output=errors --noshow_progress --nosandbox_debug --nosubcommands \
    --action_env=CCACHE_DIR --sandbox_writable_path="$CCACHE_DIR" --symlink_prefix=/
}

test_bazel() { run_bazel /usr/bin/bazel test //...; }

# Versions of Bazel differ in how they read the rules, so one test is enough to build and run.
test_bazel7() {
  local folder=$root/build/bazel7
  if [[ ! -x $folder/bin/bazel ]]; then
    command -v micromamba >/dev/null || die "Bazel 7 comes from conda-forge, through micromamba"
    quietly micromamba create -y -p "$folder" -c conda-forge bazel=7
  fi
  local -x CONDA_PREFIX=$folder JAVA_HOME=$folder/lib/jvm
  run_bazel "$folder/bin/bazel" build --nobuild --noenable_bzlmod //...
  run_bazel "$folder/bin/bazel" test --noenable_bzlmod //examples/gpt2/...
}

# fuzz [SECONDS]: without a time, a fixed number of inputs from a fixed seed.
fuzz() {
  local limit=(-seed=1 -runs=20000) target targets name
  [[ -z ${1:-} ]] || limit=(-max_total_time="$1")
  configure fuzz
  mapfile -t targets < <(ninja -C build/fuzz -t targets all | sed -n 's|^bin/\(.*_fuzzer\):.*|\1|p')
  ((${#targets[@]})) || die "there are no fuzz targets"
  build fuzz "${targets[@]}"
  for target in "${targets[@]}"; do
    name=${target%_fuzzer}
    local inputs=("build/fuzz/corpus/$name")
    mkdir -p "${inputs[0]}"
    [[ ! -d fuzz/corpus/$target ]] || inputs+=("fuzz/corpus/$target")
    [[ ! -d examples/$name/fuzz ]] ||
      inputs+=("examples/$name/fuzz/seeds" -dict="examples/$name/fuzz/words.dict")
    quietly "build/fuzz/bin/$target" "${limit[@]}" -artifact_prefix=build/fuzz/ "${inputs[@]}"
    echo "$target found nothing"
  done
}

loops() {
  local variant variants=(native clang) folders=()
  [[ $architecture == aarch64 ]] || variants+=(arm arm-clang)
  need python3 llvm-19
  python3 -B tools/inner_loops_test.py
  for variant in "${variants[@]}"; do
    build "$variant" tilepack
    folders+=("build/$variant")
  done
  python3 tools/inner_loops.py "$@" "${folders[@]}"
}
