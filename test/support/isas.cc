#include "support/isas.h"

#include <cstdlib>
#include <sstream>

#include "base/isa_table.h"

namespace quantjit::test {

std::vector<Isa> tested_isas() {
  const char* list = std::getenv("QUANTJIT_TEST_ISAS");
  if (list == nullptr) return {available_isas().begin(), available_isas().end()};
  std::vector<Isa> isas;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) isas.push_back(must(parse_isa(name)));
  return isas;
}

std::vector<Isa> tested_base_isas() {
  std::vector<Isa> isas;
  for (const Isa isa : tested_isas()) {
    if (isas.empty() || facts_of(isas.back()).base != facts_of(isa).base) isas.push_back(isa);
  }
  return isas;
}

}  // namespace quantjit::test
