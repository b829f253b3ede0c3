# shellcheck shell=bash disable=SC2154
# Compiles and links the core library for systems on which no test runs, with zig's C compiler.

# cross_build TARGET CMAKE_OPTIONS...: TARGET is in zig's words, such as aarch64-macos.
cross_build() {
  local folder=build/cross/$1 zig
  zig=$(echo "$root"/build/python-cross/lib/*/site-packages/ziglang/zig)
  local compiler=("$root/tools/dev/zig.sh" "$zig" cc -target "$1" -O2 -g0)
  # zig takes minutes to build a static musl or MinGW's C library, so neither is asked of it.
  local linker=("${compiler[@]}") libraries=()
  [[ $1 != *-musl ]] || linker+=(-dynamic)
  [[ $1 != *-windows-* ]] || linker=(x86_64-w64-mingw32-gcc -O2) libraries=(-lucrt)

  # Only the headers of pthreadpool and cpuinfo are at hand, so empty functions stand in for them.
  # Every other name must come from the library itself or from the target's C library.
  mkdir -p "$folder/include"
  cp -rp /usr/include/{cpuinfo.h,pthreadpool.h,fp16.h,fp16} "$folder/include"
  grep -rhoP '\b(cpuinfo|pthreadpool)_\w+(?=\()' --include='*.[ch]' src test/consumer | sort -u |
    sed 's/.*/void &(void) {}/' >"$folder/stand_ins.c"

  quietly cmake -G Ninja -B "$folder" "${@:2}" -DCMAKE_SYSTEM_PROCESSOR="${1%%-*}" \
    -DCMAKE_C_COMPILER="$(IFS=';' && echo "${compiler[*]}")" \
    -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY \
    -DCMAKE_AR="$(command -v llvm-ar-19)" -DCMAKE_RANLIB="$(command -v llvm-ranlib-19)" \
    -D{cpuinfo,pthreadpool,fp16}_INCLUDE_DIR="$root/$folder/include" \
    -D{cpuinfo,pthreadpool}_LIBRARY=unused -DTILEPACK_BUILD_{QUEUE,EXAMPLES,TESTS}=OFF \
    -DTILEPACK_WERROR="${WERROR:-OFF}"
  ninja -C "$folder" -j "$jobs" tilepack >&2
  quietly "${linker[@]}" -Iinclude -I"$folder/include" test/consumer/client.c \
    "$folder/stand_ins.c" "$folder/libtilepack.a" "${libraries[@]}" -o "$folder/client"
  echo "$1 compiles and links"
}

cross() {
  need "${core_packages[@]}" llvm-19 gcc-mingw-w64-x86-64-win32
  need_python cross tools/dev/requirements-cross.txt
  export ZIG_GLOBAL_CACHE_DIR=$root/build/cross/zig ZIG_LOCAL_CACHE_DIR=$root/build/cross/zig
  cross_build aarch64-macos -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_INSTALL_NAME_TOOL=unused
  # Kernels call nothing of the system, so one set of vector kernels will do for these.
  cross_build x86_64-windows-gnu -DCMAKE_SYSTEM_NAME=Windows -DTILEPACK_INSTRUCTION_SETS=avx2
  cross_build aarch64-linux-musl -DCMAKE_SYSTEM_NAME=Linux -DTILEPACK_INSTRUCTION_SETS=neon
}
