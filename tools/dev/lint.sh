# shellcheck shell=bash disable=SC2154
# Formatting, static analysis and the code in the docs.

# on_files PATTERN COMMAND...: gives the command those of $files that match, and notes a failure.
on_files() {
  local matching
  mapfile -t matching < <(printf '%s\n' "${files[@]}" | grep -E "$1")
  ((${#matching[@]} == 0)) || "${@:2}" "${matching[@]}" || failed=1
}

# Compiles each ```c block as a file of its own.
compile_docs() {
  local folder status=0 source
  folder=$(mktemp -d)
  awk -v folder="$folder" '
    /^ *```/ { file = "" }
    file { print > file }
    /^ *```c$/ { file = folder "/" NR ".c"; printf "#line %d \"%s\"\n", FNR + 1, FILENAME > file }
  ' "$@"
  while read -r source; do
    gcc -std=gnu11 -fopenmp -Wall -Wextra -Werror -Wno-unused-function -Iinclude -c "$source" -o /dev/null ||
      status=1
  done < <(find "$folder" -name '*.c')
  rm -r "$folder"
  return "$status"
}

# A folder of src/ may include only itself and those above it in the architecture page's table.
check_layers() {
  local folder allowed="" status=0
  # shellcheck disable=SC2016
  while read -r folder; do
    allowed+="${allowed:+|}$folder"
    ! grep -rnP "#include \"src/(?!($allowed)/)" "src/$folder" || status=1
  done < <(sed -n 's/^| `\([a-z]*\)\/` |.*/\1/p' docs/architecture.md)
  return "$status"
}

lint() {
  local files=("$@") failed=0 databases=(build/lint) python=build/python-lint/bin
  (($#)) || mapfile -t files < <(git ls-files --cached --others --exclude-standard | sort -u |
    grep -vxFf <(git ls-files --deleted))
  need clang-format-19 clang-tidy-19 shellcheck python3-dev
  need_python lint tools/dev/requirements.txt
  configure lint
  if [[ $architecture != aarch64 ]]; then
    configure arm-clang
    databases+=(build/arm-clang)
  fi
  if [[ " ${files[*]}" == *" ggml/"* ]]; then
    configure llama-test
    databases+=(build/llama-test)
  fi

  on_files '\.(c|cc|h|cl)$' clang-format-19 --dry-run -Werror
  check_layers || failed=1
  on_files '\.pyi?$' "$python/ruff" check --quiet
  on_files '\.pyi?$' "$python/ruff" format --check --quiet
  MYPYPATH=python on_files '^(bench|examples|python/tilepack|tools)/.*\.pyi?$' \
    "$python/mypy" --strict --ignore-missing-imports
  on_files '\.sh$|^dev$|^\.ci/run$' shellcheck -x
  on_files '\.md$' compile_docs
  on_files '\.(c|cc)$' python3 tools/dev/tidy.py --jobs "$jobs" "${databases[@]/#/--build=}"
  ((failed == 0)) || die "lint failed"
}
