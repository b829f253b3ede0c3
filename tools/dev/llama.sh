# shellcheck shell=bash disable=SC2034,SC2154
# The back end for llama.cpp: its tests, and a comparison of speed.

conda_llama=$root/build/llama.cpp

need_conda_llama() (
  exec 9>"$conda_llama.lock" && flock 9
  [[ ! -e $conda_llama/complete ]] || return 0
  command -v micromamba >/dev/null ||
    die "this needs micromamba, to install conda-forge's llama.cpp"
  echo "dev: installing conda-forge's llama.cpp into $conda_llama" >&2
  quietly micromamba create -y -p "$conda_llama" -c conda-forge 'llama.cpp=9222=cpu*'
  touch "$conda_llama/complete"
)

test_llama() {
  build llama-test ggml_test
  # Its threads spin, so the runs take turns. Without AVX2 the code between the calls is the same.
  run_tests llama-test -j 1 -R '^ggml_test(\.portable|\.preloaded)?$'
}

# ggml_dir_of LLAMA_BENCH: in an installed llama.cpp, or in a build folder.
ggml_dir_of() {
  local folder
  for folder in "${1%/*}"/../{lib,lib64,lib/*}/cmake/ggml "${1%/*}"/../ggml; do
    [[ ! -d $folder ]] || exec realpath "$folder"
  done
  die "cannot find the ggml that $1 belongs to"
}

# missing_features LOG: what the processor has, and the line that the back end logs does not.
missing_features() {
  local pair
  for pair in avx2:AVX2 avx_vnni:AVX_VNNI avx512f:AVX512 avx512_vnni:AVX512_VNNI asimddp:DOTPROD \
    i8mm:MATMUL_INT8; do
    if grep -qw "${pair%:*}" /proc/cpuinfo && ! grep "ggml's have" "$1" | grep -qw "${pair#*:}"; then
      printf ' %s' "${pair#*:}"
    fi
  done
}

# speeds COMMAND...: the name and the tokens a second of each of llama-bench's tests.
speeds() {
  (cd "$caller" && "$@" -o md) | awk -F ' *[|] *' '/±/ { print $(NF - 2) "\t" $(NF - 1) + 0 }'
}

# llama MODEL [OPTIONS OF LLAMA-BENCH...]
llama() {
  (($#)) || die "name a model: ./dev llama MODEL.gguf"
  (cd "$caller" && [[ -f $1 ]]) || die "there is no file $1"
  local bench ggml_dir without with missing
  local library=$root/build/llama/libggml-tilepack.so log=$root/build/llama/bench.log
  if ! bench=$(command -v llama-bench); then
    need_conda_llama
    bench=$conda_llama/bin/llama-bench
  fi
  bench=$(realpath "$bench")
  ggml_dir=$(ggml_dir_of "$bench")
  build llama ggml-tilepack

  local timing=("$bench" -m "$@")
  [[ " $* " =~ " "(-fa|--flash-attn)" " ]] || timing+=(-fa 1)
  [[ " $* " =~ " "(-r|--repetitions)" " ]] || timing+=(-r 3)
  echo "dev: timing $bench" >&2
  with=$(speeds env GGML_BACKEND_PATH="$library" "${timing[@]}" 2>"$log") ||
    die "llama-bench failed: $(tail -5 "$log")"
  grep -q "ggml's have" "$log" || die "llama-bench did not load the back end: $(tail -5 "$log")"
  missing=$(missing_features "$log")
  without=$(speeds env -u GGML_BACKEND_PATH "${timing[@]}" 2>"$log") ||
    die "llama-bench failed: $(tail -5 "$log")"

  printf '%-28s %12s %12s %7s\n' "tokens a second" llama.cpp +Tilepack ratio
  paste <(echo "$without") <(echo "$with") | awk -F '\t' '{
    sub(/^pp/, "prompt of ", $1)
    sub(/^tg/, "generating ", $1)
    printf "%-28s %12.1f %12.1f %7.2f\n", $1, $2, $4, $4 / $2
  }'
  [[ -z $missing ]] || cat <<EOT

This llama.cpp's own kernels are not built for this processor: they lack$missing.
The ratios flatter Tilepack. For a fair one, put a native build's llama-bench on your PATH.
EOT
  printf '\nTo use it: LD_PRELOAD=%s %s/llama-server ...\n' "$library" "${bench%/*}"
}
