# Lets the trigger reach a relay through the host's BlueZ. Linux only.
services:
  trigger:
    environment:
      STIMLOOP_RELAY: ${STIMLOOP_RELAY:-ble}
      STIMLOOP_RELAY_ADDRESS: ${STIMLOOP_RELAY_ADDRESS:-}
    # Docker's default AppArmor profile, which Ubuntu enforces, denies every D-Bus message.
    security_opt: ["apparmor=unconfined"]
    volumes: ["/run/dbus:/run/dbus:ro"]
  demo:
    profiles: [demo]
