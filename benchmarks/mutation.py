"""Seeded ways to damage a file or a message, which keep enough of its structure to be read far."""

import json
import random
import re
from typing import Any

from tests.support.malformed import ODD, damaged
from tests.support.messages import places

FLOOD_BYTES = 100_000  # Time that grows with the square of the size shows at this length.

_INTEGERS = 0, 1, 2, 3, 8, 16, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 0xFFFF, 10**7, 2**31 - 1, 2**32 - 1
_NUMBERS = "0 -1 1 2 0.5 99 65536 99999999 1e9 1e308 -1e308 1e-9 1e-320 inf ² ٣ 00010101 99991231"
_WORDS = [
    *(each.encode() for each in _NUMBERS.split()),
    *(each.encode(errors="surrogatepass") for each in ODD if isinstance(each, str)),
    b"9" * 5000,
]
_TOKEN = re.compile(rb"-?\d[\d.]*|[A-Za-z]+")


def mutated(content: bytes, rng: random.Random) -> bytes:
    """Make up to three changes, each at a place that is more often early than late."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        reach = rng.choice([64, 512, 4096, len(content), len(content)])
        at = rng.randrange(min(reach, len(content)) + 1)
        end, new = _change(content, at, rng)
        content = content[:at] + new + content[end:]
    return content


def _change(content: bytes, at: int, rng: random.Random) -> tuple[int, bytes]:
    """Return the end of a stretch that starts at `at`, and what replaces it."""
    size = rng.choice([1, 2, 4])
    match rng.randrange(12):
        case 0:
            return rng.choice([at + size, at + rng.randrange(200), len(content)]), b""
        case 1:
            return at + size, rng.randbytes(size)
        case 2:
            piece = content[at : at + rng.choice([size, rng.randrange(1, 200)])] or b" "
            return at, piece * (rng.choice([1, FLOOD_BYTES // len(piece)]))
        case 3:
            start = content.find(b"\n" if b"\n" in content else b"\r", at) + 1
            line = re.match(rb"[^\r\n]*[\r\n]*", content[start:])[0] or b" "
            copies = rng.choice([0, 2, FLOOD_BYTES // len(line)])
            return max(start, at) + len(line), content[at:start] + line * copies
        case 4 | 5 | 6:
            number = rng.choice(_INTEGERS) % 256**size
            return at + size, number.to_bytes(size, rng.choice(["little", "big"]))
    if not (token := _TOKEN.search(content, at)):
        return at, rng.choice(_WORDS)
    word = rng.choice([rng.choice(_WORDS), rng.choice(_TOKEN.findall(content[:8192]) or _WORDS)])
    end = token.end()
    if rng.random() < 0.5:  # In a header with fixed widths, the fields after it must not move.
        word = word[:8].ljust(len(token[0]))
        end = token.start() + len(word)
    return end, content[at : token.start()] + word


def mutated_json(message: Any, rng: random.Random) -> bytes:
    """Change a value's type or text, move a part elsewhere, or repeat it many times."""
    if rng.random() < 0.4:
        return damaged(message, rng)
    message = json.loads(json.dumps(message))
    for _ in range(rng.choice([1, 2])):
        everywhere = list(places(message))
        (container, key), (other, other_key) = rng.choices(everywhere, k=2)
        value = container[key]
        if rng.random() < 0.2:
            container[key] = json.loads(json.dumps(other[other_key]))
        elif isinstance(value, str):
            container[key] = mutated(value.encode(), rng).decode(errors="replace")
        elif isinstance(value, list):
            container[key] = value * rng.choice([2, FLOOD_BYTES // len(json.dumps(value))])
        else:
            container[key] = rng.choice([*_INTEGERS, -1, 1e-9, 1e308, -1e308, 1e-320, 10**30])
    return json.dumps(message).encode()
