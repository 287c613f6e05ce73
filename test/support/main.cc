#include <gtest/gtest.h>

#include <iostream>

#include "support/isas.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  if (GTEST_FLAG_GET(list_tests)) return status;
  std::cout << "instruction sets:";
  for (const quantjit::Isa isa : quantjit::test::tested_isas()) std::cout << ' ' << isa_name(isa);
  std::cout << '\n'
            << tests.successful_test_count() << " passed, " << tests.failed_test_count()
            << " failed, " << tests.skipped_test_count() << " skipped\n";
  return tests.test_to_run_count() == 0 ? 1 : status;
}
