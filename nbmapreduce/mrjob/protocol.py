"""How a key and a value become a line of bytes, and back. Each gives the bytes that mrjob does."""

import ast
import json
import pickle
from json.encoder import encode_basestring_ascii
from typing import Any

Pair = tuple[Any, Any]


class _KeyAndValue:
    """The key, a tab and the value, each encoded alone. Equal keys lie together once sorted."""

    def _loads(self, data: bytes) -> Any:
        raise NotImplementedError

    def _dumps(self, value: Any) -> bytes:
        raise NotImplementedError

    def read(self, line: bytes) -> Pair:
        key, value = line.split(b"\t", 1)
        return self._loads(key), self._loads(value)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(key) + b"\t" + self._dumps(value)


class _ValueAlone(_KeyAndValue):
    """The key is not written, and is read as None."""

    def read(self, line: bytes) -> Pair:
        return None, self._loads(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(value)


class JSONProtocol(_KeyAndValue):
    """Tuples come back as lists, and the keys of dicts as text."""

    def _loads(self, data: bytes) -> Any:
        return json.loads(data.decode())

    def _dumps(self, value: Any) -> bytes:
        # json.dumps takes several times as long to set up as to write a word or a count.
        if type(value) is str:
            return encode_basestring_ascii(value).encode()
        return b"%d" % value if type(value) is int else json.dumps(value).encode()


class PickleProtocol(_KeyAndValue):
    """Pickles, escaped so that they hold no tab or line end."""

    def _loads(self, data: bytes) -> Any:
        return pickle.loads(data.decode("unicode_escape").encode("latin-1"))

    def _dumps(self, value: Any) -> bytes:
        return pickle.dumps(value).decode("latin-1").encode("unicode_escape")


class ReprProtocol(_KeyAndValue):
    """Python's literals."""

    def _loads(self, data: bytes) -> Any:
        return ast.literal_eval(data.decode())

    def _dumps(self, value: Any) -> bytes:
        return repr(value).encode()


class BytesProtocol(_KeyAndValue):
    """Bytes as they are. None is left out, and a line with no tab has None as its value."""

    def _loads(self, data: bytes) -> Any:
        return data

    def _dumps(self, value: Any) -> bytes:
        return b"" + value  # type: ignore[no-any-return]

    def read(self, line: bytes) -> Pair:
        key, tab, value = line.partition(b"\t")
        return self._loads(key), self._loads(value) if tab else None

    def write(self, key: Any, value: Any) -> bytes:
        return b"\t".join([self._dumps(part) for part in (key, value) if part is not None])


class TextProtocol(BytesProtocol):
    """The same for text. What is not UTF-8 is read as Latin-1, as mrjob reads it."""

    def _loads(self, data: bytes) -> Any:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")

    def _dumps(self, value: Any) -> bytes:
        return str.encode(value)


class JSONValueProtocol(_ValueAlone, JSONProtocol):
    pass


class PickleValueProtocol(_ValueAlone, PickleProtocol):
    pass


class ReprValueProtocol(_ValueAlone, ReprProtocol):
    pass


class BytesValueProtocol(_ValueAlone, BytesProtocol):
    pass


class TextValueProtocol(_ValueAlone, TextProtocol):
    pass


RawProtocol, RawValueProtocol = TextProtocol, TextValueProtocol
StandardJSONProtocol, StandardJSONValueProtocol = JSONProtocol, JSONValueProtocol
