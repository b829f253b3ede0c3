// Softmax through the public calls.
#include "test/softmax_reference.h"
#include "test/support/environment.h"

namespace tilepack_test {
namespace {

TEST(Softmax, RandomProblemsMatchTheReference) {
  Random random(1);
  for (size_t trial = 0; trial < Trials(1500); trial++) {
    const bool is_long = trial % 50 == 0;
    const size_t rows = is_long ? random.Size(1, 2) : random.Size(1, 40);
    const size_t channels =
        is_long ? random.Size(8000, 80000) : random.Size(1, random.Pick({20, 150}));
    SoftmaxCase c(random.Pick({TP_F16, TP_BF16, TP_F32}), rows, channels, random.Size(0, 3),
                  random.Size(0, 3));
    const double spread = random.Pick({1, 8, 40, 300, 5000});
    c.input.FillUniform(random, -spread, spread);
    c.problem.scale = random.Pick({0.0F, 1.0F, 0.125F, -2.0F});
    c.problem.flags = random.Size(0, 7);
    c.problem.causal_offset = random.Integer(-3, static_cast<int64_t>(channels));
    if (random.OneIn(2)) {
      c.AddMask(random.Pick({TP_F16, TP_BF16, TP_F32}), random.Pick<size_t>({0, 1, channels}),
                random.Pick({0, 1, 1, 1, 3}));
      for (size_t i = 0; i < c.mask.size(); i++) {
        c.mask.Set(i, random.OneIn(4) ? -kInfinity : random.Uniform(-3, 3));
      }
    }
    if (random.OneIn(3)) c.MakeInPlace();
    ASSERT_OK(tp_softmax(&c.problem, Pool(random.Size(0, 2))));
    ASSERT_TRUE(c.Matches()) << "trial " << trial;
  }
}

}  // namespace
}  // namespace tilepack_test
