# shellcheck shell=bash disable=SC2154
# Installs the library into a scratch folder, and builds a client there in every supported way.

max_library_bytes=3000000

# install_into PREFIX BUILD_FOLDER
install_into() {
  quietly cmake --install "$2" --prefix "$scratch/$1"
}

# cmake_client NAME CMAKE_OPTIONS...: the test dependencies are hidden from it.
cmake_client() {
  quietly cmake -G Ninja -S "$scratch/client" -B "$scratch/client-$1" "${@:2}" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{GTest,benchmark,OpenCL,PkgConfig}=ON
  quietly ninja -C "$scratch/client-$1" -j "$jobs"
  echo -n "CMake, $1: "
  "$scratch/client-$1/client"
}

# installed_clients PREFIX: through pkg-config as C99 and C++ with every header, and find_package.
installed_clients() {
  local prefix=$scratch/$1 libraries flags compiler header headers=()
  libraries=$(dirname "$(find "$prefix" -name pkgconfig)")
  read -ra flags < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs tilepack)
  for header in "$prefix"/include/tilepack/tilepack*.h; do headers+=(-include "$header"); done
  for compiler in "gcc -std=c99" "g++ -std=c++11 -x c++"; do
    $compiler -Wall -Wextra -Wpedantic -Werror "${headers[@]}" "$scratch/client/client.c" \
      "${flags[@]}" -o "$scratch/a.out"
    echo -n "pkg-config, $1, ${compiler%% *}: "
    LD_LIBRARY_PATH=$libraries "$scratch/a.out"
  done
  cmake_client "${1//\//-}" -DCMAKE_PREFIX_PATH="$prefix"
}

defined_symbols() {
  nm --defined-only --extern-only --just-symbols "$@" | sort -u
}

# check_exports LIBRARY HEADER...: it exports the functions that the headers declare, and no others.
check_exports() {
  diff <(defined_symbols -D "$1") \
    <(grep -hE '^[a-z]' "${@:2}" | grep -vE '^(static|typedef)' | grep -oP '\b(xnn|tp)_\w+(?=\()' |
      sort -u) || die "the exports of $1 (<) differ from its headers (>)"
}

check_shared_library() {
  local library=build/shared/libtilepack.so
  check_exports "$library" include/{xnnpack,tilepack}.h
  check_exports build/shared/libtilepack-queue.so include/tilepack_queue.h
  [[ $(readelf -d "$library") =~ soname:\ \[libtilepack\.so\.[0-9] ]] || die "no versioned soname"
}

check_unloading() {
  gcc -O2 -Iinclude test/hosts/unload.c -pthread -ldl -o "$scratch/unload"
  "$scratch/unload" "$root/build/shared/libtilepack.so"
}

check_size() {
  local bytes
  strip -o "$scratch/stripped.so" build/shared/libtilepack.so
  bytes=$(stat -c %s "$scratch/stripped.so")
  echo "the stripped library takes $bytes bytes"
  ((bytes <= max_library_bytes)) || die "that is over the limit of $max_library_bytes"
}

# A git repository of the working tree. Its kernels are the portable ones, to compile quickly.
make_repository() {
  mkdir "$scratch/tilepack"
  tar -c --exclude=./build --exclude=./.git --exclude='./bazel-*' . | tar -xC "$scratch/tilepack"
  sed -i '/^    (/{/"any"/!d}' "$scratch/tilepack/instruction_sets.bzl"
  git init -q -b main "$scratch/tilepack"
  git -C "$scratch/tilepack" add .
  git -C "$scratch/tilepack" -c user.name=test -c user.email= -c commit.gpgsign=false commit -qm Test
}

check_prefixed_build() {
  local folder=$scratch/prefixed-build
  quietly cmake -G Ninja -S "$scratch/tilepack" -B "$folder" -DTILEPACK_SYMBOL_PREFIX=tp_ \
    -DTILEPACK_BUILD_{TESTS,EXAMPLES}=OFF
  quietly ninja -C "$folder" -j "$jobs"
  # Hidden names count too: they would collide in a static link.
  if defined_symbols "$folder"/lib*.a | grep -v '^tp_'; then
    die "a prefixed build defines these names outside tp_"
  fi
  install_into prefixed "$folder"
  installed_clients prefixed
}

# check_arithmetic BUILD_SYSTEM LIBRARY_FOLDER
check_arithmetic() {
  gcc -O2 -Iinclude test/hosts/arithmetic.c -L"$2" -ltilepack -lm -o "$scratch/arithmetic"
  echo -n "$1 with -ffast-math: "
  LD_LIBRARY_PATH=$2 "$scratch/arithmetic"
}

check_fast_math_builds() {
  local flags=(-Ofast -ffast-math -funsafe-math-optimizations -ffinite-math-only)
  CFLAGS=${flags[*]} LDFLAGS=${flags[*]} quietly cmake -G Ninja -S "$scratch/tilepack" \
    -B "$scratch/fast-math" -DBUILD_SHARED_LIBS=ON -DTILEPACK_BUILD_{TESTS,EXAMPLES,QUEUE}=OFF
  quietly ninja -C "$scratch/fast-math" -j "$jobs"
  check_arithmetic CMake "$scratch/fast-math"

  local bazel=(env -C "$scratch/tilepack" /usr/bin/bazel --batch
    --output_base="$scratch/bazel-fast-math" build --jobs="$jobs" //:libtilepack.so)
  quietly "${bazel[@]}" "${flags[@]/#/--copt=}"
  check_arithmetic Bazel "$scratch/tilepack/bazel-bin"
  [[ $("${bazel[@]}" --linkopt=-ffast-math 2>&1) == *linked_without_fast_math* ]] ||
    die "Bazel did not refuse to link the shared library with -ffast-math"
}

bazel_client() (
  cd "$scratch/client" || exit
  sed -e '/^workspace(/d' -e 's|"bazel/offline"|"../tilepack/bazel/offline"|' "$root/WORKSPACE" >WORKSPACE
  echo 'local_repository(name = "tilepack", path = "../tilepack")' >>WORKSPACE
  quietly /usr/bin/bazel --batch --output_base="$scratch/bazel" build --jobs="$jobs" :client
  echo -n "Bazel: "
  bazel-bin/client
)

test_install() {
  need "${test_packages[@]}" git dpkg-dev file bazel-bootstrap bazel-skylib
  scratch=$(mktemp -d)
  trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT
  cp -r test/consumer "$scratch/client"

  build native tilepack tilepack-queue
  install_into static build/native
  installed_clients static

  build shared
  check_shared_library
  check_unloading
  install_into shared build/shared
  installed_clients shared

  # The package is unpacked and its installation only simulated, to leave the system alone.
  quietly cpack --config build/shared/CPackConfig.cmake -B "$scratch/cpack"
  quietly apt-get install --simulate "$scratch"/cpack/*.deb
  dpkg-deb -x "$scratch"/cpack/*.deb "$scratch/deb"
  installed_clients deb/usr

  make_repository
  cmake_client FetchContent -DTILEPACK_URL="file://$scratch/tilepack"
  check_prefixed_build
  bazel_client
  check_fast_math_builds
  check_size
}
