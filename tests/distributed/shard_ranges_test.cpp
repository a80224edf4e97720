#include <random>
#include <slimgrad/detail/distributed/shard_ranges.hpp>

#include "support/support.hpp"

TEST_CASE("shard ranges give each element of a slab to its owner once") {
  using namespace sg::detail;
  std::mt19937 dice(1);
  const auto below = [&](Index end) { return static_cast<Index>(dice() % end); };
  for (int round = 0; round < 300; ++round) {
    const Shape shape(1 + below(9), 1 + below(3), 1 + below(40));
    ShardSpec shard{.ranks = static_cast<int>(2 + below(4)), .elements = shape.elements()};
    shard.first = static_cast<int>(below(shard.ranks));
    shard.unit = round % 2 == 0 ? shape.elements() / shape[0] : 1 + below(50);
    const int axis = static_cast<int>(below(3));
    const Index begin = below(shape[axis]);
    const Layout place = Layout(shape).sliced(axis, begin, begin + 1 + below(shape[axis] - begin));
    const Index most = 1 + below(60);

    std::vector<Index> expected;
    for (Odometer at(place.shape); std::ssize(expected) < place.shape.elements(); at.advance())
      expected.push_back(place.offset + at.offset(place.strides));
    std::vector<Index> found(expected.size(), 0);
    bool is_right = true;
    for_each_shard_range(place, shard, most, [&](const ShardRange& range) {
      for (shard.rank = 0; shard.rank < shard.ranks; ++shard.rank) {
        const ShardPart piece(range, shard, shard.rank);
        Odometer at(piece.shape);
        for (Index i = 0; i < piece.shape.elements(); ++i, at.advance()) {
          const auto in = [&](const Layout& layout) { return layout.offset + at.offset(layout.strides); };
          const Index position = in(piece.in_parameter);
          found.at(in(piece.in_gradient)) += position;
          is_right = is_right && i < most && (position / shard.unit + shard.first) % shard.ranks == shard.rank &&
                     shard.position(in(piece.in_state)) == position &&
                     shard.before(shard.rank, position) == in(piece.in_state);
        }
      }
    });
    CHECK(is_right);
    CHECK(found == expected);
  }
}
