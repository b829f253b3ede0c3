// Weights in GGUF's block formats, through the public calls.
#include "test/support/gguf.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "test/support/checks.h"

extern "C" {
#include "src/base/cpu.h"
}

namespace tilepack_test {
namespace {

xnn_status Pack(const GgufMatrix& matrix, tp_weights** weights, const Array& memory = Array(),
                pthreadpool_t pool = nullptr) {
  return tp_pack_gguf_weights(matrix.format.type, matrix.k, matrix.n, matrix.blocks.data(),
                              memory.data(), memory.size(), pool, weights);
}

size_t PackedSize(const GgufFormat& format, size_t k, size_t n) {
  size_t bytes = 0;
  EXPECT_TRUE(Succeeded(tp_gguf_packed_size(format.type, k, n, &bytes)));
  return bytes;
}

// The rows of `x`, times the matrix.
Array Product(const Array& x, const GgufMatrix& matrix, pthreadpool_t pool = nullptr) {
  const size_t m = x.size() / matrix.k;
  Array y(TP_F32, m * matrix.n);
  Owned<tp_weights> weights;
  EXPECT_TRUE(Succeeded(Pack(matrix, weights.out())));
  const tp_step steps[] = {
      tp_packed_product(tp_row_major(x.type(), x.data(), matrix.k), weights.get()),
      tp_store(tp_row_major(TP_F32, y.data(), matrix.n))};
  EXPECT_TRUE(Succeeded(tp_gemm(m, matrix.n, steps, 2, XNN_FLAG_DONT_SPIN_WORKERS, pool)));
  return y;
}

TEST(Gguf, TheIdentityMatrixAndReadingRowsGiveEveryWeightExactly) {
  Random random(1);
  for (const GgufFormat& format : kGgufFormats) {
    SCOPED_TRACE(format.name);
    const size_t k = format.block_k == 32 ? 288 : Light() ? 256 : 512, n = Light() ? 5 : 83;
    const GgufMatrix matrix(format, k, n);
    matrix.Randomize(random);
    const Array identity(TP_F32, k * k);
    for (size_t i = 0; i < k; i++) identity.Set(i * k + i, 1);
    const Array product = Product(identity, matrix);
    Owned<tp_weights> weights;
    ASSERT_OK(Pack(matrix, weights.out()));
    const Array row(TP_F32, k);
    for (size_t j = 0; j < n; j++) {
      ASSERT_OK(tp_read_weights_row(weights.get(), j, row.as<float>()));
      for (size_t i = 0; i < k; i++) {
        const double weight = matrix.Weight(i, j);
        ASSERT_TRUE(product[i * n + j] == weight && row[i] == weight)
            << Text("weight %zu of row %zu is %.9g, but multiplies as %.9g and reads as %.9g", i, j,
                    weight, product[i * n + j], row[i]);
      }
    }
  }
}

TEST(Gguf, UnpackingGivesTheFilesBytesAndRefusesAnotherType) {
  Random random(9);
  for (const GgufFormat& format : kGgufFormats) {
    SCOPED_TRACE(format.name);
    for (const size_t k : {format.block_k, size_t{512}}) {
      const GgufMatrix matrix(format, k, Light() ? 3 : 37), copy(format, k, matrix.n);
      matrix.Randomize(random);
      Owned<tp_weights> weights;
      ASSERT_OK(Pack(matrix, weights.out()));
      ASSERT_OK(tp_unpack_gguf_weights(format.type, weights.get(), copy.blocks.data()));
      EXPECT_TRUE(copy.blocks.SameBits(matrix.blocks));
      for (const GgufFormat& other : kGgufFormats) {
        if (other.type == format.type) continue;
        EXPECT_EQ(tp_unpack_gguf_weights(other.type, weights.get(), copy.blocks.data()),
                  xnn_status_invalid_parameter);
      }
    }
  }
}

TEST(Gguf, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  Random random(2);
  for (const GgufFormat& format : kGgufFormats) {
    const size_t m = Light() ? 7 : 71, k = Light() ? 256 : 2304, n = Light() ? 20 : 150;
    const GgufMatrix matrix(format, k, n);
    matrix.Randomize(random);
    const Array x = Array(TP_F32, m * k).FillGaussian(random);
    const Array whole = Product(x, matrix, Pool(3));
    for (const size_t rows : {1, 2, 3, 7}) {
      EXPECT_TRUE(Product(x.Tail(rows * k), matrix).SameBits(whole.Tail(rows * n)))
          << format.name << " with " << rows << " rows";
    }
    // With a tiny cache, the planner cuts k wherever it may.
    const size_t l2_bytes = std::exchange(tp_cpu.l2_bytes, 24 << 10);
    EXPECT_TRUE(Product(x, matrix).SameBits(whole)) << format.name << " in blocks of k";
    tp_cpu.l2_bytes = l2_bytes;
  }
}

TEST(Gguf, AValueThatIsNotFiniteSpoilsItsOwnRowOnly) {
  Random random(3);
  for (const GgufFormat& format : kGgufFormats) {
    const GgufMatrix matrix(format, 256, 3);
    matrix.Randomize(random);
    const Array x = Array(random.Pick({TP_F16, TP_BF16, TP_F32}), 5 * 256).FillGaussian(random);
    x.Set(256 + random.Size(0, 255), kNaN);
    x.Set(3 * 256 + random.Size(0, 255), random.Pick({kInfinity, -kInfinity}));
    const Array y = Product(x, matrix);
    for (size_t i = 0; i < y.size(); i++) {
      ASSERT_TRUE(i / 3 % 2 == 1 ? std::isnan(y[i]) : std::isfinite(y[i])) << format.name << i;
    }
  }
}

TEST(Gguf, ProductsOfTheLargestLevelsDoNotSaturate) {
  const GgufMatrix matrix(FindGgufFormat(TP_GGUF_Q8_0), 32, 1);
  const auto product = [&](int level, double input) {
    matrix.blocks.Fill(level & 255);
    matrix.SetScale(0, 0, 1);
    return Product(Array(TP_F32, 32).Fill(input), matrix)[0];
  };
  EXPECT_EQ(product(127, 127), 516128);
  EXPECT_EQ(product(-128, -1), 4096);
}

TEST(Gguf, TheSumOfABlockOfInputMayExceedF16) {
  const GgufMatrix matrix(FindGgufFormat(TP_GGUF_Q4_1), 32, 1);
  matrix.SetScale(0, 0, 1);
  matrix.SetScale(0, 1, 0.5);
  EXPECT_EQ(Product(Array(TP_F32, 32).Fill(4000), matrix)[0], 64000);
}

TEST(Gguf, PackedWeightsAreWithinFivePercentOfTheFile) {
  for (const GgufFormat& format : kGgufFormats) {
    const size_t file_bytes = 192 * (1024 / format.block_k) * format.block_bytes;
    EXPECT_LE(PackedSize(format, 1024, 192), file_bytes * 105 / 100) << format.name;
  }
}

void RunBackwards(void* calls, size_t count, void (*work)(void*, size_t), void* argument) {
  ++*static_cast<size_t*>(calls);
  while (count-- != 0) work(argument, count);
}

TEST(Gguf, PacksTheSameBytesIntoTheHostsMemoryOnAnyThreads) {
  Random random(4);
  for (const tp_gguf_type type : {TP_GGUF_Q4_K, TP_GGUF_MXFP4}) {
    const GgufMatrix matrix(FindGgufFormat(type), 2048, 261);
    matrix.Randomize(random);
    const size_t bytes = PackedSize(matrix.format, matrix.k, matrix.n);
    const Array alone = Array(TP_U8, bytes).Fill(1);
    const Array row(TP_F32, matrix.k);
    Owned<tp_weights> weights;
    const size_t held = CountAllocations().live_bytes;
    ASSERT_OK(Pack(matrix, weights.out(), alone));
    EXPECT_LT(CountAllocations().live_bytes - held, 1024U);
    EXPECT_EQ(tp_weights_size(weights.get()), bytes);

    size_t calls = 0;
    const tp_threads lent = {2, RunBackwards, &calls};
    for (pthreadpool_t pool : {Pool(3), tp_lend_threads(&lent)}) {
      // The memory need not be aligned.
      const Array memory = Array(TP_U8, bytes + 1, Guard::kBefore).Fill(2).Tail(bytes);
      ASSERT_OK(Pack(matrix, weights.out(), memory, pool));
      EXPECT_TRUE(memory.SameBits(alone));
      ASSERT_OK(tp_read_weights_row(weights.get(), 260, row.as<float>()));
      EXPECT_EQ(row[2047], matrix.Weight(2047, 260));
    }
    EXPECT_GT(calls, 0U);
  }
}

TEST(Gguf, RefusesScalesThatAreNotFiniteBeforeWriting) {
  for (const GgufFormat& format : kGgufFormats) {
    for (size_t which = 0; which < format.scale_count; which++) {
      const GgufMatrix matrix(format, 4 * format.block_k, 9);
      matrix.SetScale(7 * 4 + 3, which, which == 0 ? kNaN : -kInfinity);
      const Array memory = Array(TP_U8, PackedSize(format, matrix.k, 9)).Fill(77);
      Owned<tp_weights> weights;
      ExpectInvalid(Pack(matrix, weights.out(), memory),
                    {"block 3", "row 7", format.name, "not finite"});
      EXPECT_TRUE(AllAre(memory, 77));
    }
  }
}

TEST(Gguf, RefusesBadArguments) {
  const GgufMatrix good(FindGgufFormat(TP_GGUF_Q6_K), 256, 64);
  const size_t bytes = PackedSize(good.format, 256, 64);
  Owned<tp_weights> weights;
  const auto with = [&](auto field, auto value) {
    GgufMatrix matrix = good;
    matrix.*field = value;
    return Pack(matrix, weights.out());
  };
  ExpectInvalid(with(&GgufMatrix::k, 288U), {"288", "256", "Q6_K"});
  ExpectInvalid(with(&GgufMatrix::k, 0U), {"k is 0"});
  ExpectInvalid(with(&GgufMatrix::n, SIZE_MAX / 4), {"too large"});
  ExpectInvalid(with(&GgufMatrix::blocks, Array()), {"blocks", "NULL"});
  size_t size = 0;
  for (const int type : {0, 9, 40}) {
    ExpectRefusal(tp_gguf_packed_size(static_cast<tp_gguf_type>(type), 256, 1, &size),
                  xnn_status_unsupported_parameter, {"type", Text("%d", type).c_str()});
  }
  ExpectInvalid(tp_gguf_packed_size(TP_GGUF_Q4_0, 32, 1, nullptr), {"bytes_out"});
  ExpectInvalid(Pack(good, nullptr), {"weights_out"});
  ExpectInvalid(Pack(good, weights.out(), Array(TP_U8, bytes - 1)), {"memory_bytes"});
  ExpectInvalid(Pack(good, weights.out(), good.blocks), {"overlaps"});
  CheckOutOfMemory([&] {
    Owned<tp_weights> packed;
    return Pack(good, packed.out());
  });

  const Array memory(TP_U8, bytes);
  const Array row(TP_F32, 256);
  ASSERT_OK(Pack(good, weights.out(), memory));
  ExpectInvalid(tp_read_weights_row(weights.get(), 64, row.as<float>()), {"row is 64"});
  ExpectInvalid(tp_read_weights_row(weights.get(), 0, nullptr), {"values"});
  ExpectInvalid(tp_read_weights_row(nullptr, 0, row.as<float>()), {"weights"});
  ExpectInvalid(tp_read_weights_row(weights.get(), 0, memory.as<float>()), {"overlaps"});
}

}  // namespace
}  // namespace tilepack_test
