"""The Python API that subscribes to a station's messages."""

from collections.abc import Sequence
from queue import Empty, Full, Queue
from typing import Self

from stimloop_core.errors import StimloopError
from stimloop_core.running.launchers import find_running_launcher
from stimloop_core.settings import Settings, load_settings
from stimloop_core.wire.bus import Bus
from stimloop_core.wire.messages import Message
from stimloop_core.wire.topics import TOPICS, Topic

MAX_UNREAD = 10_000
_CONNECT_TIMEOUT_S = 10


def get_topic(name: str) -> Topic:
    if name not in TOPICS:
        raise StimloopError(f"There is no topic {name!r}. There are: {', '.join(TOPICS)}.")
    return TOPICS[name]


class Subscription:
    """An iterator of typed messages. If it reads a local `stimloop run`, it ends with that run."""

    def __init__(self, settings: Settings, topics: Sequence[str]) -> None:
        subscribed_topics = [get_topic(name) for name in topics]
        self._local_launcher = None if settings.broker else find_running_launcher(settings)
        url = self._local_launcher.broker if self._local_launcher else settings.broker
        if url is None:
            raise StimloopError("stimloop is not running here. Start it, or give a broker's URL.")
        self._queue: Queue[Message] = Queue(MAX_UNREAD)
        self._overflowed = self._closed = False
        self._bus = Bus(url, self._enqueue_message, settings.broker_ca)
        self._bus.set_subscriptions(subscribed_topics, settings.stations or ["+"])
        if self._local_launcher is None:  # A local stack's broker may still be starting.
            self._bus.require_connection()
        self._bus.wait_until_ready(_CONNECT_TIMEOUT_S)

    @property
    def is_local(self) -> bool:
        """Whether the messages' monotonic times are on this host's clock."""
        return self._local_launcher is not None

    def _enqueue_message(self, message: Message) -> None:
        try:
            if not self._overflowed:
                self._queue.put_nowait(message)
        except Full:
            self._overflowed = True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        while not self._closed:
            try:
                return self._queue.get(timeout=0.2)
            except Empty:
                if self._overflowed:
                    self.close()
                    raise StimloopError(
                        f"Messages were lost: more than {MAX_UNREAD} were waiting to be read."
                    ) from None
                if self._local_launcher and not self._local_launcher.is_alive:
                    self.close()
        raise StopIteration

    def close(self) -> None:
        self._closed = True
        self._bus.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def subscribe(
    topics: str | Sequence[str] = "events", *, station: str | None = None, broker: str | None = None
) -> Subscription:
    """Follow the stimloop that runs on this computer, or the one behind `broker`.

    >>> for event in stimloop.subscribe():
    ...     print(event.kind, event.why)
    """
    settings = load_settings(broker=broker, stations=station)
    return Subscription(settings, [topics] if isinstance(topics, str) else topics)
