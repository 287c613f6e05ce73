#include "support/isas.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/isa_table.h"
#include "compat/fbgemm_kernel.h"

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
    const auto shares_base = [&](Isa other) { return facts_of(other).base == facts_of(isa).base; };
    if (std::ranges::none_of(isas, shares_base)) isas.push_back(isa);
  }
  return isas;
}

std::vector<Isa> generated_only(std::vector<Isa> isas) {
  std::erase(isas, Isa::reference);
  return isas;
}

std::vector<Isa> unavailable_isas() {
  std::vector<Isa> isas;
  for (const IsaFacts& row : kIsaTable) {
    if (std::ranges::count(available_isas(), row.isa) == 0) isas.push_back(row.isa);
  }
  return isas;
}

IsaVariable::IsaVariable(Isa isa) {
  if (const char* before = std::getenv("QUANTJIT_ISA")) before_ = before;
  setenv("QUANTJIT_ISA", std::string(isa_name(isa)).c_str(), 1);
  fbgemm::detail::forget_isa();
}

// The library takes an empty value for none.
IsaVariable::~IsaVariable() {
  setenv("QUANTJIT_ISA", before_.c_str(), 1);
  fbgemm::detail::forget_isa();
}

}  // namespace quantjit::test
