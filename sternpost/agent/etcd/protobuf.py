"""As much of protobuf as etcd's log, its watch and a stored object's metadata need."""

from collections.abc import Iterator


def read_number(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """In their order, so a repeated one comes as often as it is there."""
    at = 0
    while at < len(message):
        tag, at = read_number(message, at)
        value, at = read_number(message, at)
        if tag & 7 == 2:
            yield tag >> 3, message[at : at + value]
            at += value
        else:
            yield tag >> 3, value


def parse(message: bytes) -> tuple[dict[int, int], dict[int, bytes]]:
    """Its numbers and its bytes, each by field."""
    numbers, payloads = {}, {}
    for field, value in fields(message):
        if isinstance(value, int):
            numbers[field] = value
        else:
            payloads[field] = value
    return numbers, payloads


def build(message: dict[int, int | bytes]) -> bytes:
    return b"".join(
        number(field << 3) + number(value)
        if isinstance(value, int)
        else number(field << 3 | 2) + number(len(value)) + value
        for field, value in message.items()
    )
