// As much of GoogleTest as exported tests use.
#pragma once

#define TEST(suite, name) void suite##_##name##_Test()
#define ASSERT_TRUE(condition) \
  if (!(condition)) return

struct SkipMessage {
  void operator<<(const char* text) const;
};
#define GTEST_SKIP() return SkipMessage()
