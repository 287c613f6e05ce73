// The CPU quota of a container, on made-up trees of control groups.
#include "model/files.h"
#include "threads/cpu_budget.h"

namespace quantjit::test {
namespace {

class CpuQuota : public WithFolder {
 protected:
  CpuQuota() { std::filesystem::create_directories(path("groups/pod/app")); }

  std::optional<std::size_t> quota(const std::string& groups, const std::string& root,
                                   const std::string& type_and_options) const {
    write(groups, "cgroup");
    write("1 0 8:1 / / rw - ext4 /dev/root rw\n30 1 0:26 " + root + " " + path("groups") +
              " rw shared:4 - " + type_and_options + "\n",
          "mountinfo");
    return cpu_quota(path(""));
  }
};

TEST_F(CpuQuota, IsTheTightestOfAGroupAndItsParentsInVersion2) {
  const auto found = [&] { return quota("0::/pod/app\n", "/", "cgroup2 cgroup2 rw"); };
  write("max 100000\n", "groups/pod/app/cpu.max");
  EXPECT_EQ(found(), std::nullopt);
  write("800000 100000\n", "groups/pod/app/cpu.max");
  EXPECT_EQ(found(), 8U);
  write("150000 100000\n", "groups/pod/cpu.max");
  EXPECT_EQ(found(), 2U);
}

TEST_F(CpuQuota, IsFoundInVersion1WhereTheMountStartsPartway) {
  const auto found = [&] {
    return quota("5:cpuset:/other\n4:cpu,cpuacct:/docker/1/pod\n", "/docker/1",
                 "cgroup cgroup rw,cpu,cpuacct");
  };
  write("100000\n", "groups/pod/cpu.cfs_period_us");
  write("-1\n", "groups/pod/cpu.cfs_quota_us");
  EXPECT_EQ(found(), std::nullopt);
  write("300000\n", "groups/pod/cpu.cfs_quota_us");
  EXPECT_EQ(found(), 3U);
}

}  // namespace
}  // namespace quantjit::test
