#!/usr/bin/env python3
"""Checks that inner_loops.py sees the spills and cycles of loops whose answers are known."""

import unittest

import inner_loops

FMLA = "fmla v0.4s, v1.4s, v2.s[0]"
VFMADD = "vfmadd231ps %ymm1, %ymm2, %ymm0"


def code_of(*lines: str) -> inner_loops.Code:
    return inner_loops.parse("".join(f"  {4 * i:x}: \t{line}\n" for i, line in enumerate(lines)))


def spills(*lines: str) -> list[str]:
    return inner_loops.spills_in(code_of(*lines), stores=False)


class InnerLoopsTest(unittest.TestCase):
    def test_finds_vectors_on_the_stack(self) -> None:
        for line in ("ldr q1, [sp, #0x10]", "stp q1, q2, [sp]", "str q1, [x3]"):
            self.assertEqual(spills(line, FMLA, "b.ne 0x0 <f>"), [line])
        for line in ("vaddps 0x20(%rsp), %ymm8, %ymm8", "vmovaps %zmm1, (%r14)"):
            self.assertEqual(spills(line, VFMADD, "jne 0x0 <f>"), [line])

    def test_allows_operands_scalars_and_spills_outside_the_loop(self) -> None:
        loop = ("ldr q1, [x0]", "ldr x9, [sp]", FMLA, "b.ne 0x4 <f+0x4>")
        self.assertEqual(spills("str q8, [sp]", *loop, "ldr q8, [sp]"), [])

    def test_softmax_may_store_results_and_read_constants(self) -> None:
        loop = ("vmovups %ymm0, (%rdi)", "vmovaps (%rsp), %ymm1", "vmovaps %ymm3, 0x20(%rsp)")
        code = code_of(*loop, VFMADD, "jne 0x0 <f>")
        self.assertEqual(inner_loops.spills_in(code, stores=True), [loop[2]])

    def test_rbp_is_the_stack_only_in_a_frame(self) -> None:
        loop = ("vmovups (%rbp), %ymm1", VFMADD, "jne 0x4 <f+0x4>")
        self.assertEqual(spills("nop", *loop), [])
        self.assertEqual(spills("movq %rsp, %rbp", *loop), [loop[0]])

    def test_a_jump_back_into_other_code_is_no_loop(self) -> None:
        code = code_of(FMLA, "cbz x0, 0x10 <f+0x10>", FMLA, "b 0x0 <f>", "ret")
        self.assertEqual(list(inner_loops.innermost_loops(code)), [])

    def test_models_eight_multiply_adds_on_two_pipes(self) -> None:
        body = [f"fmla v{i}.4s, v16.4s, v17.s[0]" for i in range(8)]
        name = inner_loops.KERNEL.fullmatch("f32_gemm_2x8__neon")
        assert name is not None
        loop = inner_loops.find_loop(name, code_of(*body, "b.ne 0x0 <f>"))
        self.assertEqual(loop.k, 2)
        neoverse_n1 = inner_loops.CORES[1]
        self.assertAlmostEqual(inner_loops.model_cycles(neoverse_n1, [loop.body])[0], 4, delta=0.2)


if __name__ == "__main__":
    unittest.main()
