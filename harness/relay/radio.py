"""A virtual Bluetooth link (bumble), and a bleak backend that reaches it from any process.

The link and every controller live in the rig. A bleak scanner or client is a bumble host that
speaks HCI to a controller of its own over the rig's Unix socket.
"""

import asyncio
import uuid as uuids
from contextlib import suppress

import bleak
from bleak.backends.characteristic import BleakGATTCharacteristic
from bleak.backends.client import BaseBleakClient
from bleak.backends.scanner import AdvertisementData, BaseBleakScanner
from bleak.backends.service import BleakGATTService, BleakGATTServiceCollection
from bleak.exc import BleakError
from bumble import gatt
from bumble.controller import Controller
from bumble.core import UUID, AdvertisingData, BaseBumbleError
from bumble.device import Device, Peer
from bumble.hci import Address
from bumble.link import LocalLink
from bumble.transport.common import AsyncPipeSink, StreamPacketSink, StreamPacketSource

ADDRESS = "F0:F1:F2:F3:F4:F5"
WRITE = gatt.Characteristic.Properties.WRITE
WRITE_WITHOUT_RESPONSE = gatt.Characteristic.Properties.WRITE_WITHOUT_RESPONSE
_PROPERTY_NAMES = {WRITE: "write", WRITE_WITHOUT_RESPONSE: "write-without-response"}
_SERVICES = AdvertisingData.COMPLETE_LIST_OF_128_BIT_SERVICE_CLASS_UUIDS


class Peripheral:
    """The relay's GATT server, in place of the sketch's ArduinoBLE."""

    def __init__(self, profile, name, on_write, on_disconnect, write_properties):
        self._write_properties = write_properties
        self._profile, self._name = profile, name
        self._on_write, self._on_disconnect = on_write, on_disconnect
        self._enabled = True
        self._advertising_lock = asyncio.Lock()
        self._tasks = set()

    async def start(self, socket_path):
        self._link = LocalLink()
        controller = Controller("relay", link=self._link)
        self._device = Device.with_hci(
            self._name, Address(ADDRESS), controller, AsyncPipeSink(controller)
        )
        flags = gatt.Characteristic.Properties
        characteristics = [
            gatt.Characteristic(
                self._profile.commands,
                self._write_properties if self._profile.answers else flags.WRITE_WITHOUT_RESPONSE,
                gatt.Characteristic.WRITEABLE,
                gatt.CharacteristicValue(write=lambda _, data: self._on_write(bytes(data))),
            )
        ]
        if self._profile.answers:
            self._answers = gatt.Characteristic(
                self._profile.answers, flags.NOTIFY, gatt.Characteristic.READABLE, b""
            )
            characteristics.append(self._answers)
        self._device.add_service(gatt.Service(self._profile.service, characteristics))
        self._device.on(
            "connection", lambda peer: peer.on("disconnection", self._handle_disconnect)
        )
        await self._device.power_on()
        await self._restart_advertising()
        self._server = await asyncio.get_running_loop().create_unix_server(
            lambda: _Adapter(self._link, self._remove_adapter), socket_path
        )

    def close(self):
        self._server.close()

    def notify(self, frame):
        self._start_task(self._device.notify_subscribers(self._answers, frame))

    def set_enabled(self, enabled):
        self._enabled = enabled
        self._start_task(self._restart_advertising(disconnect=not enabled))

    def _start_task(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _handle_disconnect(self, _reason):
        self._on_disconnect()
        self._start_task(self._restart_advertising())

    def _remove_adapter(self, controller):
        async def remove_controller():
            # The operating system closes the connections of a process that has exited.
            await self._restart_advertising(disconnect=bool(controller.le_connections))
            self._link.remove_controller(controller)

        self._start_task(remove_controller())

    async def _restart_advertising(self, disconnect=False):
        async with self._advertising_lock:
            for connection in list(self._device.connections.values()) if disconnect else ():
                with suppress(BaseBumbleError, TimeoutError):
                    await asyncio.wait_for(connection.disconnect(), 1)
            await self._device.stop_advertising()
            if self._enabled and not self._device.connections:
                service = UUID(self._profile.service).to_bytes(force_128=True)
                name = (AdvertisingData.COMPLETE_LOCAL_NAME, self._name.encode())
                # One extended advertisement, as the virtual link carries no scan response.
                await self._device.start_advertising(
                    advertising_data=bytes(AdvertisingData([(_SERVICES, service), name])),
                    advertising_interval_min=100,
                    advertising_interval_max=100,
                )


class _Adapter(StreamPacketSource):
    def __init__(self, link, on_closed):
        super().__init__()
        self._link, self._on_closed = link, on_closed

    def connection_made(self, transport):
        self._controller = Controller("host", self, StreamPacketSink(transport), self._link)

    def connection_lost(self, _error):
        self._controller.host = None
        self._on_closed(self._controller)


def create_backends(socket_path):
    """Return the attributes that make `bleak` use the rig's link instead of a real adapter."""

    async def open_adapter():
        loop = asyncio.get_running_loop()
        transport, source = await loop.create_unix_connection(StreamPacketSource, socket_path)
        sink = StreamPacketSink(transport)
        device = Device.with_hci("host", Address.generate_static_address(), source, sink)
        try:
            await device.power_on()
        except BaseException:
            transport.close()
            raise
        return device, transport

    class Scanner(BaseBleakScanner):
        def __init__(self, detection_callback, service_uuids, *_, **__):
            super().__init__(detection_callback, service_uuids)

        async def start(self):
            device, self._transport = await open_adapter()
            device.on("advertisement", self._handle_advertisement)
            await device.start_scanning(active=False)

        async def stop(self):
            self._transport.close()

        def _handle_advertisement(self, advertisement):
            name = advertisement.data.get(AdvertisingData.COMPLETE_LOCAL_NAME)
            services = [_format_uuid(uuid) for uuid in advertisement.data.get(_SERVICES) or ()]
            if self.is_allowed_uuid(services):
                advert = AdvertisementData(name, {}, {}, services, None, advertisement.rssi, ())
                address = advertisement.address.to_string(False)
                device = self.create_or_update_device(address, address, name, None, advert)
                self.call_detection_callbacks(device, advert)

    class Client(BaseBleakClient):
        _transport = _peer = None
        mtu_size = 23
        pair = unpair = stop_notify = read_gatt_char = None
        read_gatt_descriptor = write_gatt_descriptor = None

        @property
        def is_connected(self):
            return self._peer is not None

        async def connect(self, pair, **_):
            device, self._transport = await open_adapter()
            connection = await device.connect(Address(self.address))
            connection.on("disconnection", self._handle_disconnect)
            self._peer = Peer(connection)
            self.services = BleakGATTServiceCollection()
            for remote_service in await self._request(self._peer.discover_services()):
                service = BleakGATTService(
                    remote_service, remote_service.handle, _format_uuid(remote_service.uuid)
                )
                self.services.add_service(service)
                for characteristic in await self._request(
                    remote_service.discover_characteristics()
                ):
                    properties = [
                        name
                        for flag, name in _PROPERTY_NAMES.items()
                        if flag & characteristic.properties
                    ]
                    self.services.add_characteristic(
                        BleakGATTCharacteristic(
                            characteristic,
                            characteristic.handle,
                            _format_uuid(characteristic.uuid),
                            properties,
                            lambda: 20,
                            service,
                        )
                    )

        async def disconnect(self):
            self._peer = None
            if self._transport:
                self._transport.close()

        async def write_gatt_char(self, characteristic, data, response):
            assert len(data) <= 20
            await self._request(characteristic.obj.write_value(bytes(data), response))

        async def start_notify(self, characteristic, callback, **_):
            await self._request(characteristic.obj.subscribe(lambda x: callback(bytearray(x))))

        async def _request(self, request):
            if not self.is_connected:
                request.close()
                raise BleakError("Not connected")
            try:
                return await request
            except (BaseBumbleError, asyncio.CancelledError) as error:
                if asyncio.current_task().cancelling():
                    raise
                # bumble cancels what a disconnection interrupts; bleak's backends raise.
                raise BleakError("Not connected") from error

        def _handle_disconnect(self, _reason):
            self._peer = None
            self._disconnected_callback()

    return {
        "get_platform_scanner_backend_type": lambda: (Scanner, "bumble"),
        "get_platform_client_backend_type": lambda: (Client, "bumble"),
    }


def install_backends(socket_path, set_attribute=setattr):
    for name, backend in create_backends(str(socket_path)).items():
        set_attribute(bleak, name, backend)


def _format_uuid(uuid):
    return str(uuids.UUID(bytes=uuid.to_bytes(force_128=True)[::-1]))
