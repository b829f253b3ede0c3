"""The instruction sets that kernels are built for. Bazel and CMake both read this table.

A source named NAME.GROUP.c is compiled once for each set that lists GROUP, with that set's flags,
-DTP_ISA=<set> and -DTP_GROUP_<group> for each of its groups. Every set also builds the group
`each`. The other sources get -DTP_BUILT_<set> for each set that the compiler can build.

A group is named for what its sources need in order to be fast, and a set lists the groups in which
it beats the sets above it:

    f32        vectors of floats: most float families, the packer and the fused steps
    f16        those, and conversions from f16: its family, converting, quantizing and softmax
    wide       a multiply-add of eight floats or more: the family that splits its columns
    i32        a multiply of 32-bit integers
    dot8       a dot product of 8-bit integers, or the best way to do without
    dot4       the same, of four bytes in each lane: the families of quantized blocks
    dot16      x86's dot product of 16-bit integers
    dotbf16    a dot product of bf16
    fhm        a multiply of f16 that adds to f32
    fp16arith  a multiply-add in f16
"""

# name, architecture, groups, compiler flags
INSTRUCTION_SETS = [
    ("portable", "any", "f32 f16 i32 dot8 dot4", ""),
    ("avx", "x86_64", "f32 f16", "-mavx"),
    ("f16c", "x86_64", "f16", "-mavx -mf16c"),
    ("avx2", "x86_64", "f32 f16 wide i32 dot8 dot4 dot16", "-mavx2 -mfma -mf16c"),
    ("avxvnni", "x86_64", "dot8 dot4 dot16", "-mavx2 -mfma -mf16c -mavxvnni"),
    ("avx512", "x86_64", "f32 f16 wide i32 dot8 dot4 dot16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c"),
    ("avx512vnni", "x86_64", "dot8 dot4 dot16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c -mavx512vnni"),
    ("avx512bf16", "x86_64", "dotbf16", "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi2 -mfma -mf16c -mavx512bf16"),
    ("neon", "aarch64", "f32 f16 i32 dot8 dot4", "-DTP_SIMD_NEON"),
    ("neonfp16arith", "aarch64", "fp16arith", "-DTP_SIMD_NEON -march=armv8.2-a+fp16"),
    ("neondot", "aarch64", "dot8 dot4", "-DTP_SIMD_NEON -DTP_SIMD_NEONDOT -march=armv8.2-a+dotprod"),
    ("neonfhm", "aarch64", "fhm", "-DTP_SIMD_NEON -march=armv8.2-a+fp16fml"),
    ("neoni8mm", "aarch64", "dot8 dot4", "-DTP_SIMD_NEON -DTP_SIMD_NEONDOT -DTP_SIMD_NEONI8MM -march=armv8.2-a+dotprod+i8mm"),
]
