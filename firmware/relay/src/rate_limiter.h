// The relay's own limits on the pulse rate, which hold whatever the host requests.
#pragma once

#include "protocol.h"

namespace stimloop {

// The hard bounds of any prescription (docs/safety.md, S4).
constexpr int64_t kMinGapUs = 1200000;
constexpr size_t kMaxPulsesPerMinute = 40;
constexpr int64_t kMinuteUs = 60000000;

class RateLimiter {
 public:
  // A reset erases the history, so start from the worst case that the limits allow, ending at
  // time 0. That locks out pulses for 13.2 s, so no reset or power cut can bypass the limits.
  RateLimiter() {
    for (size_t i = 0; i < kMaxPulsesPerMinute; ++i) {
      edges_us_[kMaxPulsesPerMinute - 1 - i] = -kMinGapUs * static_cast<int64_t>(i);
    }
  }

  Outcome get_refusal(int64_t now_us) const {
    const int64_t newest_us =
        edges_us_[(oldest_index_ + kMaxPulsesPerMinute - 1) % kMaxPulsesPerMinute];
    Outcome outcome = Outcome::kNone;
    if (now_us - edges_us_[oldest_index_] < kMinuteUs) outcome = Outcome::kTooMany;  // S8
    if (now_us - newest_us < kMinGapUs) outcome = Outcome::kTooSoon;  // S8
    return outcome != Outcome::kNone && newest_us == 0 ? Outcome::kStarting : outcome;
  }

  void record_edge(int64_t edge_us) {
    edges_us_[oldest_index_] = edge_us;
    oldest_index_ = (oldest_index_ + 1) % kMaxPulsesPerMinute;
  }

 private:
  int64_t edges_us_[kMaxPulsesPerMinute];
  size_t oldest_index_ = 0;
};

}  // namespace stimloop
