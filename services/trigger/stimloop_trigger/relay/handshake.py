"""Opens an authenticated session with a relay, and pairs a relay by setting its key."""

import asyncio
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stimloop_trigger.relay import protocol, usb
from stimloop_trigger.relay.frame_transport import FrameTransport, LinkError
from stimloop_trigger.relay.keys import PAIR_ADVICE, Pairing, save_pairing
from stimloop_trigger.relay.protocol import Answer, Session

_REPLY_TIMEOUT_S = 0.6
"""The first exchanges of a Bluetooth connection use its long initial connection interval."""


class HandshakeResult(NamedTuple):
    name: str
    session: Session
    answer: Answer
    received_at: float


async def _request_challenge(transport: FrameTransport) -> tuple[bytes, bytes, protocol.Challenge]:
    hello = protocol.encode_hello()
    try:
        async with asyncio.timeout(_REPLY_TIMEOUT_S):
            await transport.write(hello)
            challenge = None
            while challenge is None:
                reply, _ = await transport.read()
                challenge = protocol.decode_challenge(reply)
    except TimeoutError:
        raise LinkError(
            "The relay does not answer. Check that it has power and stimloop's firmware."
        ) from None
    if challenge.version != protocol.VERSION:
        raise LinkError("The relay's firmware is of another version. Flash it again.")
    return hello, reply, challenge


async def open_session(transport: FrameTransport, pairings: Sequence[Pairing]) -> HandshakeResult:
    """Authenticate in both directions: each side proves that it holds the pairing key."""
    hello, reply, challenge = await _request_challenge(transport)
    pairing = next((pairing for pairing in pairings if pairing.name == challenge.name), None)
    if pairing is None or not challenge.paired:
        raise LinkError(f"{challenge.name} is not the paired relay. {PAIR_ADVICE}")
    session = Session(pairing.key, hello, reply)
    try:
        async with asyncio.timeout(_REPLY_TIMEOUT_S):
            await transport.write(session.encode_poll(arming=0, heartbeat=False))
            while True:
                frame, received_at = await transport.read()
                if answer := session.decode_answer(frame):
                    return HandshakeResult(pairing.name, session, answer, received_at)
    except TimeoutError:
        raise LinkError(
            f"{pairing.name} did not accept this computer's key. If it has been paired elsewhere "
            "since, run `stimloop relay pair`."
        ) from None


async def pair_relay(port: str, key_directory: Path) -> Pairing:
    """Set a new key on the relay at `port`, which invalidates every earlier pairing."""
    async with usb.open_transport(port) as transport:
        _, _, challenge = await _request_challenge(transport)
        pairing = Pairing(
            name=challenge.name,
            key_hex=secrets.token_hex(protocol.KEY_BYTES),
            port=port,
            usb_serial=usb.list_boards().get(port),
        )
        await transport.write(protocol.encode_set_key(pairing.key))
        try:
            await open_session(transport, [pairing])
        except LinkError as error:
            raise LinkError(
                "The relay did not take the new key. Stop any session that uses it and pair again."
            ) from error
    save_pairing(key_directory, pairing)
    return pairing
