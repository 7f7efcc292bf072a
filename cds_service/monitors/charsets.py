"""The character sets that MSH-18 can name (HL7 table 0211), and their codecs.

UTF-16 and UTF-32 are left out, because their bytes can be those that end an MLLP frame.
"""

import re

_JAPANESE = "iso2022_jp_ext"  # It switches between the JIS sets by escape sequences.
# Each name is without its punctuation and any leading ISO, so `ISO-8859-1` is found too.
_CODECS = {
    **dict.fromkeys(("ASCII", "USASCII", "IR6"), "ascii"),
    **{f"8859{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)},
    "IR100": "iso8859-1",
    **dict.fromkeys(("UNICODEUTF8", "UNICODE", "UTF8", "IR192"), "utf-8"),
    **dict.fromkeys(("IR14", "IR87", "IR159"), _JAPANESE),
    **dict.fromkeys(("GB180302000", "GB18030"), "gb18030"),
    "KSX1001": "euc_kr",
    "BIG5": "big5",
    # These are not in the table, but senders that run on Windows name them.
    **{f"{name}{page}": f"cp{page}" for name in ("WINDOWS", "CP") for page in range(1250, 1259)},
}
_FIRST_LINE = re.compile(rb"\s*([^\r\n]{0,4096})")


def codec_of(frame: bytes) -> str | None:
    """Return the codec of a frame, or None if its character set is not supported.

    An empty MSH-18 stands for ASCII, but many senders of UTF-8 or Latin-1 leave it empty too.
    """
    if not (names := _declared(frame)):
        is_utf_8 = frame.isascii() or frame.decode(errors="ignore").encode() == frame
        return "utf-8" if is_utf_8 else "iso8859-1"
    # A repetition names a set that the text switches to, from the ASCII that each set includes.
    codecs = {_CODECS.get(name) for name in names} - {"ascii"} or {"ascii"}
    return codecs.pop() if len(codecs) == 1 else None


def _declared(frame: bytes) -> list[str]:
    found = _FIRST_LINE.match(frame)
    header = found[1].decode("latin-1") if found else ""
    if len(header) < len("MSH|^~") or not (field := header.split(header[3])[17:18]):
        return []
    names = (re.sub("[^A-Z0-9]", "", name.upper()) for name in field[0].split(header[5]))
    return [name.removeprefix("ISO") for name in names if name]
