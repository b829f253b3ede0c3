#!/bin/bash
# zig.sh ZIG ARGUMENTS...: runs zig, which has its own way to write -march=armv8.2-a+fp16.
arguments=()
for argument in "${@:2}"; do
  if [[ $argument == -march=armv* ]]; then
    argument=$(sed -E 's/-march=armv(.)\.(.)-a/-mcpu=generic+v\1_\2a/; s/\+fp16\b/+fullfp16/' <<<"$argument")
  fi
  arguments+=("$argument")
done
exec "$1" "${arguments[@]}"
