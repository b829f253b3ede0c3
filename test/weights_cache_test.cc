// The built-in weights cache, and a provider written by the caller.
#include <gtest/gtest.h>

#include <cinttypes>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "test/support/checks.h"
#include "test/support/layer.h"
#include "test/support/text.h"

extern "C" {
#include "src/base/hash.h"
#include "src/operators/product_operator.h"
#include "src/registry/registry.h"
}

namespace tilepack_test {
namespace {

constexpr auto kHard = xnn_weights_cache_finalization_kind_hard;
constexpr auto kSoft = xnn_weights_cache_finalization_kind_soft;

Layer CachedLayer(const Variant& variant, xnn_weights_cache_t cache, Random& random) {
  Layer layer(variant, 64, 64);
  layer.Randomize(random, true);
  layer.cache = cache;
  return layer;
}

void ExpectRightResults(const Layer& layer, xnn_operator_t op) {
  Random random(1);
  for (const size_t m : {1, 33}) {
    const Batch batch = layer.RandomBatch(Light() && m > 1 ? 3 : m, random, true);
    ASSERT_OK(layer.Run(op, batch));
    ASSERT_EQ(layer.Mismatch(batch, true), "");
  }
}

// A provider that goes by the key alone, and moves its contents whenever it grows.
struct OwnCache {
  struct Entry {
    xnn_weights_cache_look_up_key key;
    size_t offset;
  };
  std::vector<Entry> entries;
  Array storage = Array(TP_U8, 0);
  size_t used = 0;
  size_t reservations = 0;
  uint8_t filler = 0xFF;  // What reserved space holds at first.
  bool finalized = false;
  bool full = false;
  bool deleted = false;

  static OwnCache& Of(void* context) { return *static_cast<OwnCache*>(context); }

  static size_t LookUp(void* context, const xnn_weights_cache_look_up_key* key) {
    for (const Entry& entry : Of(context).entries) {
      if (entry.key.seed == key->seed && entry.key.fingerprint_id == key->fingerprint_id &&
          entry.key.kernel == key->kernel && entry.key.bias == key->bias) {
        return entry.offset;
      }
    }
    return SIZE_MAX;
  }

  static void* Reserve(void* context, size_t size) {
    OwnCache& cache = Of(context);
    if (cache.full) return nullptr;
    cache.reservations++;
    const Array grown = Array(TP_U8, (cache.used + size + 63) / 64 * 64).Fill(cache.filler);
    std::memcpy(grown.data(), cache.storage.data(), cache.used);
    cache.storage = grown;
    return grown.as<char>() + cache.used;
  }

  static size_t Insert(void* context, const xnn_weights_cache_look_up_key* key, void* data,
                       size_t size) {
    OwnCache& cache = Of(context);
    if (cache.finalized) return SIZE_MAX;
    EXPECT_TRUE(data == cache.storage.as<char>() + cache.used);
    EXPECT_LE(cache.used + size, cache.storage.size());
    cache.entries.push_back({*key, cache.used});
    cache.used = cache.storage.size();
    return cache.entries.back().offset;
  }

  xnn_weights_cache_provider provider = {
      this,
      LookUp,
      Reserve,
      Insert,
      [](void* context) { return Of(context).finalized; },
      [](void* context, size_t offset) -> void* { return Of(context).storage.as<char>() + offset; },
      [](void* context) {
        Of(context).deleted = true;
        return xnn_status_success;
      },
      nullptr};
};

TEST(WeightsCache, StoresEqualWeightsOnce) {
  Random random(2);
  for (const Variant& variant : Variants()) {
    SCOPED_TRACE(variant.name);
    Owned<xnn_weights_cache_provider> cache;
    ASSERT_OK(xnn_create_weights_cache_with_size(1, cache.out()));
    const Layer layer = CachedLayer(variant, cache.get(), random);
    Layer twin = layer;
    twin.kernel = layer.kernel.CopyAs(variant.kernel);
    twin.max = 20;
    Owned<xnn_operator> first;
    Owned<xnn_operator> second;
    const size_t empty = CountAllocations().live_bytes;
    ASSERT_OK(layer.Create(first.out()));
    const size_t with_one = CountAllocations().live_bytes;
    ASSERT_OK(twin.Create(second.out()));
    EXPECT_LE(CountAllocations().live_bytes - with_one + layer.k * layer.n / 2, with_one - empty);

    EXPECT_FALSE(xnn_weights_cache_is_finalized(cache.get()));
    ExpectRefusal(layer.Run(first.get(), layer.MakeBatch(1)), xnn_status_invalid_state,
                  {"finaliz"});
    ASSERT_OK(xnn_finalize_weights_cache(cache.get(), kHard));
    EXPECT_TRUE(xnn_weights_cache_is_finalized(cache.get()));
    ExpectRightResults(layer, first.get());
    first.reset();
    ExpectRightResults(twin, second.get());
  }
}

// Layers that share a buffer's address, or its contents, but must not share packed weights.
void CheckNothingIsStale(const Variant& variant, xnn_weights_cache_t cache,
                         const std::function<void()>& finalize) {
  SCOPED_TRACE(variant.name);
  Random random(3);
  Layer layer = CachedLayer(variant, cache, random);
  const auto change = [](const Array& array, size_t index) {
    if (array.size() != 0) array.Set(index, array[index] == 1 ? 2 : 1);
  };
  const std::function<void()> changes[] = {
      [] {},
      [&] {
        for (size_t i = 0; i < layer.kernel.size(); i++) layer.kernel.Set(i, 2 * layer.kernel[i]);
      },
      [&] { change(layer.kernel, layer.kernel.size() - 1); },
      [&] { change(layer.bias, layer.n - 1); },
      [&] { change(layer.scales, layer.scales.size() - 1); },
      [&] { layer.flags |= variant.transposable() ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0; },
      [&] {
        layer.kernel_zero_point = variant.kernel == TP_U8 && layer.kernel_zero_point != 8 ? 8 : 0;
      },
      [&] { layer.input_zero_point ^= variant.family == Family::kStaticInput ? 16 : 0; },
      [&] { layer.input_scale *= 2; },
      [&] { layer.output_scale *= 4; },
      [&] { layer.bias = Array(); },
      [&] {
        layer.input_stride = layer.k *= 2;
        layer.output_stride = layer.n /= 2;
      },
  };
  std::vector<Layer> copies;
  Owned<xnn_operator> ops[std::size(changes)];
  for (const auto& apply : changes) {
    apply();
    ASSERT_OK(layer.Create(ops[copies.size()].out()));
    copies.push_back(layer);
    for (Array* array : {&copies.back().kernel, &copies.back().bias, &copies.back().scales}) {
      if (array->size() != 0) *array = array->CopyAs(array->type());
    }
  }
  finalize();
  for (size_t i = 0; i < copies.size(); i++) {
    const Batch batch = copies[i].RandomBatch(i == 1 ? 33 : 1, random, true);
    ASSERT_OK(copies[i].Run(ops[i].get(), batch));
    ASSERT_EQ(copies[i].Mismatch(batch, true), "") << "after change " << i;
  }
}

TEST(WeightsCache, NeverServesStaleWeights) {
  size_t turn = 0;
  for (const Variant& variant : Variants()) {
    if (Light() && turn++ % 6 != 0) continue;
    Owned<xnn_weights_cache_provider> cache;
    ASSERT_OK(xnn_create_weights_cache(cache.out()));
    CheckNothingIsStale(variant, cache.get(),
                        [&] { ASSERT_OK(xnn_finalize_weights_cache(cache.get(), kHard)); });
    OwnCache own;
    CheckNothingIsStale(variant, &own.provider, [&] { own.finalized = true; });
  }
}

TEST(WeightsCache, KeepsVariantsOfTheSameBytesApart) {
  OwnCache own;
  Random random(4);
  Layer f16(FindVariant("f16"), 128, 128);
  f16.kernel.FillUniform(random, -1, 1);
  f16.cache = &own.provider;
  Layer fast = f16;
  fast.flags = TP_FLAG_FAST_F16;
  Layer bf16 = f16;
  bf16.variant = &FindVariant("bf16_f32");
  for (const Layer& layer : {f16, fast, bf16}) {
    own.finalized = false;
    Owned<xnn_operator> op;
    ASSERT_OK(layer.Create(op.out()));
    own.finalized = true;
    const Batch batch = layer.RandomBatch(5, random, true);
    ASSERT_OK(layer.Run(op.get(), batch));
    const Array cached = batch.output.CopyAs(batch.output.type());
    Layer uncached = layer;
    uncached.cache = nullptr;
    ASSERT_OK(uncached.RunOnce(batch));
    EXPECT_TRUE(batch.output.SameBits(cached)) << layer.Describe();
  }
}

// ---- A provider's entries may come from another machine or release, and must then miss. ----

// Calls `visit` with each instruction set in use in turn, as if TILEPACK_MAX_ISA named it.
void ForEachInstructionSet(const std::function<void(tp_isa)>& visit) {
  const tp_isa cap = tp_cpu.max_isa;
  for (int number = 0; number <= cap; number++) {
    const auto isa = static_cast<tp_isa>(number);
    if (tp_built_kernels[isa] != nullptr && tp_cpu.supports[isa]) {
      tp_cpu.max_isa = isa;
      tp_select_kernels();
      visit(isa);
    }
  }
  tp_cpu.max_isa = cap;
  tp_select_kernels();
}

// The same on every machine. Float weights take `bits` bits, which decides how they are narrowed.
Layer FixedLayer(const char* name, size_t n, uint32_t flags = 0, int bits = 8, size_t k = 160) {
  Layer layer(FindVariant(name), FindVariant(name).ValidK(k), n, flags);
  Random random(9);
  if (IsInteger(layer.kernel.type())) {
    for (size_t i = 0; i < layer.kernel.size(); i++) {
      layer.kernel.as<uint8_t>()[i] = static_cast<uint8_t>(random.Bits());
    }
  } else {
    layer.kernel.FillIntegers(random, -(1 << bits), 1 << bits);
  }
  layer.bias = Array(layer.variant->bias, n).FillIntegers(random, -9, 9);
  layer.scales.FillIntegers(random, 1, 7);
  layer.kernel_zero_point = layer.variant->kernel == TP_U8 ? 8 : 0;
  layer.input_zero_point = layer.variant->family == Family::kStaticInput ? 3 : 0;
  return layer;
}

// Between them they reach each format of the fully connected operators, with a ragged last panel.
std::vector<Layer> FixedLayers() {
  std::vector<Layer> layers = {FixedLayer("f32", 131, 0, 11),
                               FixedLayer("f32", 131, 0, 20),
                               FixedLayer("f16", 131, TP_FLAG_FAST_F16),
                               FixedLayer("f32", 1),
                               FixedLayer("f32", 19),
                               FixedLayer("qd8_f32_qc8w", 1)};
  for (const char* name : {"f32", "f16", "bf16_f32", "f32_qc8w", "f32_qc4w", "qd8_f32_qc8w",
                           "qd8_f32_qc4w", "qd8_f32_qb4w", "qs8_qc8w", "qu8"}) {
    layers.push_back(FixedLayer(name, 131));
  }
  return layers;
}

// Creates the layer's operator through `cache`, and returns the family that it would run.
const tp_family* CreateThrough(OwnCache& cache, Layer layer) {
  layer.cache = &cache.provider;
  Owned<xnn_operator> op;
  EXPECT_TRUE(Succeeded(layer.Create(op.out())));
  return op.get() != nullptr ? tp_as_product(op.get())->weights.layout.family : nullptr;
}

// Caches compare whole entries. This k leaves gaps between the arrays of an entry.
TEST(WeightsCache, PackingWritesEveryByteThatItReserves) {
  for (const Variant& variant : Variants()) {
    const Layer layer = FixedLayer(variant.name, 131, TP_FLAG_FAST_F16, 8, 97);
    OwnCache ones;
    OwnCache zeros;
    zeros.filler = 0;
    CreateThrough(ones, layer);
    CreateThrough(zeros, layer);
    EXPECT_TRUE(ones.storage.SameBits(zeros.storage)) << variant.name;
  }
}

TEST(WeightsCache, NeverServesWhatAnotherInstructionSetPacked) {
  for (const Layer& layer : FixedLayers()) {
    OwnCache own;
    std::set<const tp_family*> families;
    ForEachInstructionSet([&](tp_isa isa) {
      families.insert(CreateThrough(own, layer));
      EXPECT_EQ(own.reservations, families.size()) << layer.Describe() << ", " << tp_isa_name(isa);
    });
  }
}

// Every architecture has the portable kernels, under the same names. A recorded key holds each to
// its own, and changes whenever the release or LAYOUT_VERSION does.
TEST(WeightsCache, KeysBelongToOneArchitectureAndRelease) {
  constexpr uint64_t kOnX86 = 0x020AF2CEE55CA9AA;
  constexpr uint64_t kOnArm = 0x3AFD54BFB5CA2949;
  static_assert(kOnX86 != kOnArm);
  const std::map<std::string, uint64_t> recorded = {{"x86_64", kOnX86}, {"aarch64", kOnArm}};
  if (recorded.count(TP_ARCHITECTURE) == 0) GTEST_SKIP() << "no key has been recorded";

  OwnCache own;
  ForEachInstructionSet([&](tp_isa) { CreateThrough(own, FixedLayer("f32", 131, 0, 20)); });
  const xnn_weights_cache_look_up_key& portable = own.entries.at(0).key;
  const uint64_t key = uint64_t{portable.fingerprint_id} << 32 | portable.seed;
  EXPECT_EQ(key, recorded.at(TP_ARCHITECTURE))
      << Text("If TP_VERSION or LAYOUT_VERSION has changed, record 0x%016" PRIX64 ".", key);
}

TEST(WeightsCache, PackedBytesChangeOnlyWithTheLayoutVersion) {
  const std::map<std::string, uint64_t> recorded = {
      {"portable", 0x72F21DB0EEA8C4A9},   {"avx", 0x73CA1CEA3ED51D06},
      {"f16c", 0x4D87D74462371DF9},       {"avx2", 0x473D4A546E7871AA},
      {"avxvnni", 0x92AAF5A161C560D6},    {"avx512", 0xF6A703A23EBBDCE3},
      {"avx512vnni", 0xC6AC40A5A78C6F2D}, {"avx512bf16", 0xA307EFCA8F146C81},
      {"neon", 0x334441309F1CC931},       {"neonfp16arith", 0xC182AF7988D44EB7},
      {"neondot", 0xA8E2F61D91A77A53},    {"neonfhm", 0x678CCF9CA10CC541},
      {"neoni8mm", 0x654E0F2715F05E76},
  };
  const std::vector<Layer> layers = FixedLayers();
  ForEachInstructionSet([&](tp_isa isa) {
    uint64_t hash = 0;
    for (const Layer& layer : layers) {
      OwnCache own;
      const tp_family* family = CreateThrough(own, layer);
      ASSERT_NE(family, nullptr);
      // Families that it takes over from a lesser set count for that set.
      hash = family->isa == isa ? tp_hash(hash, own.storage.data(), own.used) : hash;
    }
    if (hash == 0) return;  // Only some processors that have avx512bf16 use its family.
    const auto row = recorded.find(tp_isa_name(isa));
    EXPECT_TRUE(row != recorded.end() && row->second == hash) << Text(
        "If a family packs other bytes than it did, raise LAYOUT_VERSION in packed_weights.c. "
        "Then, or if a family or set is new, record {\"%s\", 0x%016" PRIX64 "}.",
        tp_isa_name(isa), hash);
  });
}

TEST(WeightsCache, RefusesNewWeightsOnceFinalized) {
  Random random(5);
  for (const auto kind : {kSoft, kHard}) {
    Owned<xnn_weights_cache_provider> cache;
    ASSERT_OK(xnn_create_weights_cache(cache.out()));
    const Layer known = CachedLayer(FindVariant("f32"), cache.get(), random);
    Owned<xnn_operator> first;
    Owned<xnn_operator> later;
    ASSERT_OK(known.Create(first.out()));
    ASSERT_OK(xnn_finalize_weights_cache(cache.get(), kind));
    ExpectRefusal(CachedLayer(FindVariant("f32"), cache.get(), random).Create(later.out()),
                  xnn_status_invalid_state, {"finalized"});
    if (kind == kSoft) {
      ASSERT_OK(known.Create(later.out()));
      ExpectRightResults(known, later.get());
    } else {
      ExpectRefusal(known.Create(later.out()), xnn_status_invalid_state, {"finalized"});
    }
    ExpectRefusal(xnn_finalize_weights_cache(cache.get(), kind), xnn_status_invalid_state,
                  {"already"});
    ExpectRightResults(known, first.get());
  }
}

TEST(WeightsCache, AsksAProviderForSpaceOnlyOnAMiss) {
  Random random(6);
  OwnCache own;
  const Layer layer = CachedLayer(FindVariant("qd8_f32_qb4w"), &own.provider, random);
  Owned<xnn_operator> op;
  own.full = true;
  ExpectRefusal(layer.Create(op.out()), xnn_status_out_of_memory, {"cache"});
  own.full = false;
  ASSERT_OK(layer.Create(op.out()));
  ASSERT_OK(layer.Create(op.out()));
  EXPECT_EQ(own.reservations, 1U);
  ExpectRefusal(layer.Run(op.get(), layer.MakeBatch(1)), xnn_status_invalid_state, {"finaliz"});

  own.finalized = true;
  EXPECT_TRUE(xnn_weights_cache_is_finalized(&own.provider));
  Owned<xnn_operator> refused;
  ExpectRefusal(CachedLayer(FindVariant("f16"), &own.provider, random).Create(refused.out()),
                xnn_status_invalid_state, {"cache"});
  ExpectRightResults(layer, op.get());
  ExpectInvalid(xnn_finalize_weights_cache(&own.provider, kHard));
  own.provider.offset_to_addr = [](void*, size_t) -> void* { return nullptr; };
  ExpectRefusal(layer.Run(op.get(), layer.MakeBatch(1)), xnn_status_invalid_state, {"offset"});
  own.provider.look_up = nullptr;
  ExpectInvalid(layer.Create(refused.out()), {"weights_cache", "NULL"});
  op.reset();
  ASSERT_OK(xnn_delete_weights_cache(&own.provider));
  EXPECT_TRUE(own.deleted);
}

TEST(WeightsCache, ServesThreadsThatCreateAtOnce) {
  constexpr size_t kThreads = 4;
  constexpr size_t kLayers = 10;
  Owned<xnn_weights_cache_provider> cache;
  ASSERT_OK(xnn_create_weights_cache(cache.out()));
  Random random(7);
  std::vector<Layer> layers;
  layers.reserve(kLayers);
  for (size_t i = 0; i < kLayers; i++) {
    layers.push_back(CachedLayer(Variants()[2 * i], cache.get(), random));
  }
  Owned<xnn_operator> ops[kThreads][kLayers];
  RunConcurrently(kThreads, [&](size_t thread) {
    for (size_t i = 0; i < kLayers; i++) ASSERT_OK(layers[i].Create(ops[thread][i].out()));
  });
  ASSERT_OK(xnn_finalize_weights_cache(cache.get(), kSoft));
  RunConcurrently(kThreads, [&](size_t thread) {
    for (size_t i = 0; i < kLayers; i++) ExpectRightResults(layers[i], ops[thread][i].get());
  });
}

TEST(WeightsCache, ReportsFailedAllocationsAndNullHandles) {
  Random random(8);
  Layer layer = CachedLayer(FindVariant("qs8_qc8w"), nullptr, random);
  CheckOutOfMemory([&] {
    Owned<xnn_weights_cache_provider> cache;
    const xnn_status status = xnn_create_weights_cache(cache.out());
    layer.cache = cache.get();
    Owned<xnn_operator> op;
    return status == xnn_status_success ? layer.Create(op.out()) : status;
  });
  ExpectInvalid(xnn_create_weights_cache(nullptr), {"NULL"});
  ExpectInvalid(xnn_finalize_weights_cache(nullptr, kHard), {"NULL"});
  EXPECT_FALSE(xnn_weights_cache_is_finalized(nullptr));
  ASSERT_OK(xnn_delete_weights_cache(nullptr));
}

}  // namespace
}  // namespace tilepack_test
