"""A reader written from docs/reference/octozip-format.md, which shares nothing with loomc, and a way to forge files."""

import hashlib
import json
import math
import struct
import zlib
from bisect import bisect_right

import numpy as np


def parts(data):
    """The header's fields, the table of blocks as lists, and the JSON."""
    header = list(struct.unpack_from("<4sIQQQQ32s", data))
    end = header[3] + 24 * header[4]
    return header, list(map(list, struct.iter_unpack("<QIIII", data[header[3] : end]))), json.loads(data[end:])


def forged(data, change):
    """With right checksums, after `change(header, table, content, body)`. Offsets in the body are the file's."""
    header, table, content = parts(data)
    body = bytearray(data[: header[3]])
    change(header, table, content, body)
    rows = (struct.pack("<QIIII", at, size, zlib.crc32(body[at : at + size]), *rest) for at, size, _, *rest in table)
    directory = b"".join(rows) + json.dumps(content).encode()
    header[2] += len(body) + len(directory) - len(data)
    front = struct.pack("<4sIQQQQ32sI", *header, zlib.crc32(directory))
    return front + struct.pack("<I", zlib.crc32(front)) + body[80:] + directory


def signed(x, bits):
    return (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def fields(data, word, width, count):
    whole = int.from_bytes(data[4 * word :][: width * count // 8 + 1], "little")
    return [whole >> width * k & (1 << width) - 1 for k in range(count)]


def entropy(data, parameter, words, record, planes):
    lanes, tables = parameter & 255, []
    at = (lanes + 1) // 2
    for plane in range(len(planes)):
        symbols, firsts = range(256), range(0, 4097, 16)
        if parameter >> 8 + plane & 1:
            symbols = [symbol for symbol, occurs in enumerate(fields(data, at, 1, 256)) if occurs]
            firsts = [*fields(data, at + 8, 12, len(symbols)), 4096]
            at += 8 + math.ceil(12 * len(symbols) / 32)
        tables.append((symbols, firsts))
    out = bytearray(4 * words)
    for lane, offset in enumerate(fields(data, 0, 16, lanes)):
        (x,), stream = fields(data, at + offset, 32, 1), struct.iter_unpack("<H", data[4 * (at + offset + 1) :])
        for place in (4 * word + k for word in range(lane, words, lanes) for k in range(4)):
            symbols, firsts = tables[bisect_right(planes, place % record) - 1]
            rank = bisect_right(firsts, x % 4096) - 1
            out[place] = symbols[rank]
            x = (firsts[rank + 1] - firsts[rank]) * (x >> 12) + x % 4096 - firsts[rank]
            if x < 65536:
                x = (x << 16) + next(stream)[0]
    turned = np.frombuffer(out, "<u4")
    return (turned >> 1 | turned << 31).tobytes() if parameter >> 16 else bytes(out)


def coded(data, coder, parameter, words, record, planes):
    if coder == 3:
        return entropy(data, parameter, words, record, planes)
    if coder == 2:
        groups = fields(data, 0, 32, math.ceil(words / 512))
        values = [value for group in groups for value in fields(data, group >> 8, group & 63, 2048 // parameter)]
        return np.array(values, f"<u{parameter}").tobytes()[: 4 * words]
    return np.resize(np.frombuffer(data, "<u4", parameter or words), words).tobytes()


def attractor(maps, r, j):
    knot, domain, scale = maps
    total, weight = knot[r] + (signed((knot[r + 1] - knot[r]) * j, 32) >> 6), 4096
    while j:
        weight, d = weight * scale[r] >> 12, domain[r]
        bend = knot[d + 1] - (signed(knot[d] + knot[d + 2], 32) >> 1)
        total += signed(bend * (weight * min(j, 64 - j) >> 5) + 2048, 32) >> 12
        r, j = d + (j >> 5), 2 * j % 64
    return signed(total, 32)


def residuals(data, recipe, parameter, count):
    """Those of a predicted block, as signed numbers."""
    head, size = 32 + (recipe >> 4 & 1) * 8 * (math.ceil(count / 64) + 1), 1 << (recipe >> 5 & 3)
    raw = coded(data[head:], recipe & 3, parameter, math.ceil(count * size / 4), size, range(size))
    return [-1 - (r >> 1) if r % 2 else r >> 1 for r in np.frombuffer(raw, f"<u{size}", count).tolist()]


def block(data, recipe, parameter, nbytes, width, mantissa, strides, record, planes):
    if not recipe & 4:
        return coded(data, recipe & 3, parameter, math.ceil(nbytes / 4), record, planes)[:nbytes]
    count, bits = math.ceil(nbytes / width), 64 if width == 8 else 32
    base, step, exponent, hole, hole_bits = struct.unpack_from("<QIIQQ", data)
    sums = residuals(data, recipe, parameter, count)
    for axis, stride in enumerate([1, *strides]):
        for i in list(range(stride, count)) * (recipe >> 8 + 2 * axis & 3):
            sums[i] += sums[i - stride]
    maps = recipe & 16 and list(
        zip(*struct.iter_unpack("<iHh", data[32:][: 8 * math.ceil(count / 64) + 8]), strict=True)
    )
    out = []
    for i, s in enumerate(sums):
        value = signed(base + step * s + (maps and attractor(maps, *divmod(i, 64))), bits)
        if recipe & 8 and value == signed(hole, bits):
            out.append(hole_bits.to_bytes(8, "little")[:width])
        elif recipe & 8:
            number = math.ldexp(value, exponent - mantissa - (2 ** (8 * width - mantissa - 2) - 1))
            out.append(struct.pack({10: "<e", 7: "<f", 23: "<f", 52: "<d"}[mantissa], number)[-width:])
        else:
            value %= 1 << 8 * width
            sign = 1 << 8 * width - 1
            out.append((value ^ sign - 1 if mantissa and value & sign else value).to_bytes(width, "little"))
    return b"".join(out)[:nbytes]


def read(data):
    """Each array's bytes by name."""
    header, table, content = parts(data)
    assert header[:3] in ([b"OZIP", 1, len(data)], [b"OZIP", 2, len(data)])
    assert struct.unpack_from("<II", data, 72) == (zlib.crc32(data[header[3] :]), zlib.crc32(data[:76]))
    result, rows = {}, iter(table)
    for array in content["arrays"]:
        nbytes = math.prod(array["shape"]) * np.lib.format.descr_to_dtype(array["dtype"]).itemsize
        result[array["name"]] = b""
        for start in range(0, nbytes, array["block_bytes"]):
            at, size, checksum, recipe, parameter = next(rows)
            assert at % 16 == size % 16 == 0 and zlib.crc32(data[at : at + size]) == checksum
            length = min(array["block_bytes"], nbytes - start)
            result[array["name"]] += block(data[at : at + size], recipe, parameter, length, **array["layout"])
    whole = b"".join(result.values())
    assert len(whole) == header[5]
    if header[1] == 2:
        whole = b"".join(hashlib.sha256(whole[at : at + 2**20]).digest() for at in range(0, len(whole), 2**20))
    assert any(array["bound"] for array in content["arrays"]) or hashlib.sha256(whole).digest() == header[6]
    return result
