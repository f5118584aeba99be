// A bounded FIFO of the frames written by radio. Several can arrive in one connection event.
#pragma once

#include <string.h>

#include "protocol.h"

namespace stimloop {

// Use it from one thread, and never from an interrupt.
class FrameQueue {
 public:
  // More than the host sends in the 0.4 s after which it reports the link lost.
  static constexpr size_t kCapacity = 16;

  // Discards a frame of the wrong size or past the capacity; the host then gets no acknowledgement.
  void push(const uint8_t* frame, size_t size) {
    if (size != kFrameBytes || count_ == kCapacity) return;
    memcpy(frames_[(head_ + count_++) % kCapacity], frame, kFrameBytes);
  }

  // Moves the oldest frame to `frame`. Returns false if the queue is empty.
  bool pop(uint8_t (&frame)[kFrameBytes]) {
    if (count_ == 0) return false;
    memcpy(frame, frames_[head_], kFrameBytes);
    head_ = (head_ + 1) % kCapacity;
    --count_;
    return true;
  }

  void clear() { count_ = 0; }

 private:
  uint8_t frames_[kCapacity][kFrameBytes] = {};
  size_t head_ = 0;
  size_t count_ = 0;
};

}  // namespace stimloop
