"""What kind of file some bytes are, and whether an image is whole.

A model's API fails the whole request for one bad image, and in most harnesses that image then stays in the history. So
an image's structure is followed to its end before it is sent. Only PNG has checksums, so damage inside the compressed
pixels of the other formats is not found.
"""

import re
import struct
import zlib
from collections.abc import Callable

SQLITE = b"SQLite format 3\0"
MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WebP": "image/webp"}
MAX_SIDE = 8000  # pixels

_IMAGES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a(?=.{0,800}[\x00\x80-\xff])",
    "WebP": rb"RIFF.{4}WEBP",
}
_OTHERS = {
    "BMP image": rb"BM.{4}\0{4}",
    "TIFF image": rb"II\*\0|MM\0\*",
    "AVIF image": rb".{4}ftypavi[fs]",
    "HEIC image": rb".{4}ftyp(?:hei[cx]|mif1)",
    "ICO image": rb"\0\0\x01\0[^\0]\0",
    "PDF document": rb"%PDF-\d",
    "zip archive": rb"PK(?:\x03\x04|\x05\x06)",
    "gzip data": rb"\x1f\x8b\x08",
    "xz data": rb"\xfd7zXZ\0",
    "Zstandard data": rb"\x28\xb5\x2f\xfd",
    "tar archive": rb".{257}ustar[\0 ]",
    "ELF executable or library": rb"\x7fELF",
    "WebAssembly module": rb"\0asm",
    "MP4 or QuickTime media": rb"\0.{3}ftyp",
    "WAV audio": rb"RIFF.{4}WAVE",
    "web font": rb"wOF[F2][\0O]",
    "Parquet table": rb"PAR1\x15",
}
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

Measured = tuple[int, int, bytes | None]  # width, height, and what to send in place of the image, if anything


def image_kind(start: bytes) -> str | None:
    """The format, if it is one that models accept."""
    return _first_match(_IMAGES, start)


def other_kind(start: bytes) -> str | None:
    return _first_match(_OTHERS, start)


def _first_match(patterns: dict[str, bytes], start: bytes) -> str | None:
    return next((kind for kind, pattern in patterns.items() if re.match(pattern, start, re.DOTALL)), None)


def size_text(size: int) -> str:
    if size < 1000:
        return f"{size} byte{'' if size == 1 else 's'}"
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{round(size / 1e6, 2):g} MB"


def measure(kind: str, data: bytes) -> Measured | None:
    """For a parser process. None if the image is truncated or damaged."""
    walkers: dict[str, Callable[[bytes], Measured | None]] = {"PNG": _png, "JPEG": _jpeg, "GIF": _gif, "WebP": _webp}
    try:
        found = walkers[kind](data)
    except (struct.error, LookupError, zlib.error):
        return None
    return found if found and found[0] and found[1] else None


def _png(data: bytes) -> Measured | None:
    if data[4:16] != b"\r\n\x1a\n\0\0\0\rIHDR":
        return None
    width, height, depth, colour = struct.unpack_from(">IIBB", data, 16)
    at, name, pixels, kept = 8, b"", [], [data[:8]]
    is_repaired = False
    while name != b"IEND":
        size, name = struct.unpack_from(">I4s", data, at)
        if (zlib.crc32(data[at + 4 : at + 8 + size]),) == struct.unpack_from(">I", data, at + 8 + size):
            kept.append(data[at : at + size + 12])
        elif name[:1].islower():  # browsers skip a damaged chunk of metadata, but other decoders refuse the image
            is_repaired = True
        else:
            return None
        if name == b"IDAT":
            pixels.append(data[at + 8 : at + 8 + size])
        at += size + 12
    if max(width, height) > MAX_SIDE:  # it will be refused for that
        return width, height, None
    missing = height * (1 + (width * depth * _PNG_CHANNELS[colour] + 7) // 8)  # interlacing only adds to it
    stream, rest = zlib.decompressobj(), b"".join(pixels)
    while missing > 0 and (part := stream.decompress(rest, 1 << 22)):
        missing, rest = missing - len(part), stream.unconsumed_tail
    return (width, height, b"".join(kept) if is_repaired else None) if missing <= 0 else None


def _jpeg(data: bytes) -> Measured | None:
    at, width, height = 2, 0, 0
    while data[at] == 0xFF:
        marker = data[at + 1]
        if marker == 0xDA:  # the pixels, in which the end marker cannot occur by chance
            return (width, height, None) if data.find(b"\xff\xd9", at) > 0 else None
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
        at += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    return None


def _gif(data: bytes) -> Measured | None:
    def palette(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at, ends = 13 + palette(flags), list[int]()
    while (block := data[at : at + 1]) in (b"!", b","):
        at += 2 if block == b"!" else 11 + palette(data[at + 9])
        while data[at]:
            at += data[at] + 1
        at += 1
        if block == b",":
            ends.append(at)
    if block != b";" or not ends:
        return None
    return width, height, data[: ends[0]] + b";" if len(ends) > 1 else None


def _webp(data: bytes) -> Measured | None:
    size, name = struct.unpack_from("<I4x4s", data, 4)
    if len(data) < size + 8:
        return None
    if name == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1, None
    if name == b"VP8L" and data[20] == 0x2F:
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, None
    if name == b"VP8 " and data[23:26] == b"\x9d\x01\x2a":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF, None
    return None
