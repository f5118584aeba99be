// One host's authenticated session: its key, and the counter that rejects replayed commands.
#pragma once

#include <bearssl/bearssl.h>

#include "protocol.h"

namespace stimloop {

class Session {
 public:
  enum class AuthResult { kNone, kPlain, kSham };

  // The session key is derived from both nonces, so frames of other sessions fail authentication.
  void open(const uint8_t* key, const uint8_t* hello, const uint8_t* challenge, int64_t now_us);
  void close() { open_ = authenticated_ = false; }

  // Verifies the tag and the counter of `frame`. If both are valid, consumes the counter.
  AuthResult authenticate(const uint8_t* frame, int64_t now_us);
  void sign(uint8_t* frame) const { compute_tag(frame, false, frame + kSignedBytes); }

  bool is_authenticated() const { return authenticated_; }
  int64_t last_command_us() const { return last_command_us_; }

 private:
  void compute_tag(const uint8_t* frame, bool sham, uint8_t* out) const;
  bool verify_tag(const uint8_t* frame, bool sham) const;

  br_hmac_key_context key_{};
  bool open_ = false;
  bool authenticated_ = false;
  uint32_t counter_ = 0;
  int64_t last_command_us_ = 0;
};

}  // namespace stimloop
