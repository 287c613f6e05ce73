// ThreadSanitizer sees only the reference kernels, so this runs those. programs/torn_rows.cc runs
// the generated ones.
#include "support/key_race.h"

namespace quantjit::test {
namespace {

TEST(KeyedReaders, NeverSeeATornRowOrThatOfAnotherKey) {
  RaceTally tally;
  while (tally.reads < 50'000) KeyRace(5, Isa::reference, tally).run(40);
  EXPECT_EQ(tally.torn, 0U);
}

}  // namespace
}  // namespace quantjit::test
