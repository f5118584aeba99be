#include "session.h"

#include "board.h"

namespace stimloop {

void Session::open(const uint8_t* key, const uint8_t* hello, const uint8_t* challenge,
                   int64_t now_us) {
  uint8_t session_key[br_sha256_SIZE];
  br_hmac_context mac;
  br_hmac_key_init(&key_, &br_sha256_vtable, key, kKeyBytes);
  br_hmac_init(&mac, &key_, 0);
  br_hmac_update(&mac, hello, kFrameBytes);
  br_hmac_update(&mac, challenge, kFrameBytes);
  br_hmac_out(&mac, session_key);
  br_hmac_key_init(&key_, &br_sha256_vtable, session_key, sizeof session_key);
  open_ = true;
  authenticated_ = false;
  counter_ = 0;
  last_command_us_ = now_us;
}

Session::AuthResult Session::authenticate(const uint8_t* frame, int64_t now_us) {
  if (!open_) return AuthResult::kNone;  // S9
  // The sham flag is signed but never sent, so an eavesdropper cannot read it. Both tags are always
  // computed, so the response time does not reveal it either.
  const bool plain = verify_tag(frame, false);
  const bool sham = verify_tag(frame, true);
  if (!plain && !sham) return AuthResult::kNone;  // S9
  const uint32_t counter = read_uint_le(frame + kCounterOffset, 4);
  if (counter <= counter_) return AuthResult::kNone;  // S9
  counter_ = counter;
  last_command_us_ = now_us;
  authenticated_ = true;
  return sham ? AuthResult::kSham : AuthResult::kPlain;
}

void Session::compute_tag(const uint8_t* frame, bool sham, uint8_t* out) const {
  const uint8_t sham_byte = sham;
  br_hmac_context mac;
  br_hmac_init(&mac, &key_, kTagBytes);
  br_hmac_update(&mac, frame, kSignedBytes);
  br_hmac_update(&mac, &sham_byte, 1);
  br_hmac_out(&mac, out);
}

bool Session::verify_tag(const uint8_t* frame, bool sham) const {
  uint8_t expected[kTagBytes];
  compute_tag(frame, sham, expected);
  // Constant-time comparison: the duration must not reveal how many bytes matched.
  int difference = 0;
  for (size_t i = 0; i < kTagBytes; ++i) difference |= expected[i] ^ frame[kSignedBytes + i];
  return difference == 0;
}

}  // namespace stimloop
