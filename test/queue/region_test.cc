// Regions and their sets, against bitmaps.
#include <gtest/gtest.h>

#include <algorithm>
#include <bitset>
#include <vector>

#include "test/support/environment.h"
#include "test/support/random.h"

extern "C" {
#include "src/queue/region.h"
}

namespace tilepack_test {
namespace {

struct Shape {
  tp_q_node node{};
  std::bitset<1024> elements;
};

// A tile of an array 16 wide, or any strided matrix.
Shape RandomShape(Random& random, bool tile) {
  const size_t rows = random.Size(1, 8), columns = random.Size(1, tile ? 16 : 8);
  const size_t start =
      tile ? random.Size(0, 8) * 16 + random.Size(0, 16 - columns) : random.Size(0, 40);
  const size_t down = tile ? 16 : random.Pick<size_t>({0, 1, 2, 3, 8, 12, 16});
  const size_t across = tile ? 1 : random.Pick<size_t>({0, 1, 1, 2, 3, 8});
  Shape shape;
  shape.node.region = tp_q_matrix_region(start, rows, down, columns, across);
  for (size_t i = 0; i < rows * columns; i++) {
    shape.elements.set(start + i / columns * down + i % columns * across);
  }
  return shape;
}

TEST(QueueRegions, AreSafeForAnyStridesAndExactForTiles) {
  Random random(1);
  for (size_t trial = 0; trial < Trials(100000); trial++) {
    const bool tiles = trial % 2 == 0;
    const Shape a = RandomShape(random, tiles), b = RandomShape(random, tiles);
    const tp_q_region& region = a.node.region;
    std::bitset<1024> listed;
    for (size_t i = 0; i < region.runs * region.length; i++) {
      listed.set(region.start + i / region.length * region.pitch + i % region.length * region.step);
    }
    ASSERT_TRUE(listed == a.elements) << trial;
    const bool overlap = (a.elements & b.elements).any(),
               covers = (b.elements & ~a.elements).none();
    const bool said_overlap = tp_q_overlap(&region, &b.node.region);
    const bool said_covers = tp_q_covers(&region, &b.node.region);
    ASSERT_TRUE(tiles ? said_overlap == overlap && said_covers == covers
                      : said_overlap >= overlap && said_covers <= covers)
        << trial;
    ASSERT_EQ(said_overlap, tp_q_overlap(&b.node.region, &region)) << trial;
  }
}

size_t Depth(const tp_q_node* node) {
  return node == nullptr ? 0 : 1 + std::max(Depth(node->child[0]), Depth(node->child[1]));
}

TEST(QueueRegions, SetsFindEveryOverlap) {
  Random random(2);
  std::vector<Shape> shapes(100);
  tp_q_node* set = nullptr;
  for (size_t trial = 0; trial < 200 + Trials(3000); trial++) {
    Shape& shape = shapes[random.Size(0, shapes.size() - 1)];
    if (shape.elements.any()) tp_q_remove(&set, &shape.node);
    shape = RandomShape(random, true);
    tp_q_insert(&set, &shape.node);
    const Shape query = RandomShape(random, true);
    ptrdiff_t found = 0;
    for (tp_q_node* node = tp_q_find(set, &query.node.region); node; node = node->next_found)
      found++;
    ASSERT_EQ(found, std::count_if(shapes.begin(), shapes.end(), [&](const Shape& member) {
                return (member.elements & query.elements).any();
              }));
  }
}

TEST(QueueRegions, SetsStayShallow) {
  for (const size_t step : {0, 1}) {
    std::vector<tp_q_node> nodes(10000);
    tp_q_node* set = nullptr;
    for (size_t i = 0; i < nodes.size(); i++) {
      nodes[i].region = tp_q_range(i * step, 1);
      tp_q_insert(&set, &nodes[i]);
    }
    EXPECT_LT(Depth(set), 100U);
  }
}

}  // namespace
}  // namespace tilepack_test
