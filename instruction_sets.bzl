"""The instruction sets that kernels are built for. Bazel and CMake both read this table.

A source named NAME.GROUP.c is compiled once for each set that lists GROUP, with that set's flags,
-DTP_ISA=<set> and -DTP_GROUP_<group> for each of its groups. Every set also builds the group
`each`. The other sources get -DTP_BUILT_<set> for each set that the compiler can build.
"""

# name, architecture, groups, compiler flags
INSTRUCTION_SETS = [
    ("portable", "any", "core extra dot", ""),
    ("avx", "x86_64", "core", "-mavx"),
    ("f16c", "x86_64", "core", "-mavx -mf16c"),
    ("avx2", "x86_64", "core extra dot dot16", "-mavx2 -mfma -mf16c"),
    ("avx512", "x86_64", "core extra dot dot16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c"),
    ("avx512vnni", "x86_64", "dot dot16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c -mavx512vnni"),
    ("avx512bf16", "x86_64", "dotbf16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c -mavx512bf16"),
    ("neon", "aarch64", "core extra dot", "-DTP_SIMD_NEON"),
    ("neonfp16arith", "aarch64", "fp16arith", "-DTP_SIMD_NEON -march=armv8.2-a+fp16"),
    ("neondot", "aarch64", "dot", "-DTP_SIMD_NEON -DTP_SIMD_NEONDOT -march=armv8.2-a+dotprod"),
    ("neonfhm", "aarch64", "fhm", "-DTP_SIMD_NEON -march=armv8.2-a+fp16fml"),
    ("neoni8mm", "aarch64", "dot", "-DTP_SIMD_NEON -DTP_SIMD_NEONI8MM -march=armv8.2-a+i8mm"),
]
