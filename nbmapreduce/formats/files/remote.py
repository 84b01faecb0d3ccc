"""fsspec's file systems: connecting, listing without leaving anything out, and wording errors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from nbmapreduce.core.redaction import links, redacted

WILDCARD = re.compile(r"[*?[]")
SILENCE_SECONDS = 300  # a download may take any time, so long as bytes keep coming
BUSY_STATUSES = frozenset({429, 500, 502, 503, 504})
RETRY_SECONDS = (0.25, 1, 2, 4, 8)  # between tries, unless the server asks for another wait
LONGEST_WAIT = 60
_WEB = re.compile(r"(\w+::)*https?://")
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified")


def is_web(name: str) -> bool:
    """Whether the file can be relied on only from start to end: servers may ignore ranges."""
    return bool(_WEB.match(name))


def file_system(url: str, storage_options: Mapping[str, Any]) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    from fsspec.core import url_to_fs

    options, source = dict(storage_options), links(url)[-1]
    if is_web(source):
        scheme, address = source.partition("?")[0].split("://", 1)
        is_gzip = address.lower().endswith((".gz", ".tgz"))
        client = _gzip_client if is_gzip else _client
        if source == url:
            options.setdefault("get_client", client)
        else:
            options[scheme] = {"get_client": client, **options.get(scheme, {})}
    system, path = url_to_fs(url, **options)
    system.invalidate_cache()
    return system, path


async def _client(**options: Any) -> Any:
    import aiohttp

    patience = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=SILENCE_SECONDS)
    defaults: dict[str, Any] = {"timeout": patience, "middlewares": (_retry_while_busy,)}
    return aiohttp.ClientSession(**defaults | options)


async def _gzip_client(**options: Any) -> Any:
    """For .gz files, whose own compression servers often announce as their Content-Encoding."""
    headers = {"Accept-Encoding": "identity", **options.get("headers", {})}
    return await _client(**options | {"auto_decompress": False, "headers": headers})


async def _retry_while_busy(request: Any, send: Any) -> Any:
    import asyncio

    for seconds in RETRY_SECONDS:
        response = await send(request)
        if response.status not in BUSY_STATUSES:
            return response
        asked = response.headers.get("Retry-After", "")
        response.release()
        await asyncio.sleep(min(int(asked), LONGEST_WAIT) if asked.isdecimal() else seconds)
    return await send(request)


def remote_version(info: Mapping[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _true_error(error: BaseException, url: str) -> BaseException:
    # Whatever goes wrong on the web, fsspec raises FileNotFoundError from it.
    hidden = isinstance(error, FileNotFoundError) and is_web(links(url)[-1])
    return (error.__cause__ or error) if hidden else error


def is_absent(error: BaseException, url: str) -> bool:
    error = _true_error(error, url)
    return isinstance(error, FileNotFoundError) or getattr(error, "status", None) in (404, 410)


def reason(error: BaseException, url: str) -> str:
    """What went wrong at the URL, without its secrets."""
    error = _true_error(error, url)
    if status := getattr(error, "status", None):
        text = f"HTTP {status} {getattr(error, 'message', '')}".strip()
    else:
        text = str(error).rstrip(".") or type(error).__name__
    return redacted(text, url)


def url_of(system: Any, name: str, url: str, path: str) -> str:
    """`url`, which names `path`, changed to name another path on the same file system."""
    if name == path:
        return url
    chain = links(url)
    at = next(position for position, link in enumerate(chain) if "://" in link)
    scheme, _, address = chain[at].partition("://")
    address, old = address.rstrip("/"), path.strip("/")
    if not address.endswith(old):
        return str(system.unstrip_protocol(name))
    host = address.removesuffix(old)
    slash = "/" if host and not host.endswith("/") else ""
    chain[at] = f"{scheme}://{host}{slash}{name.lstrip('/')}"
    return "::".join(chain)


# fsspec's own `find` and `glob` take a subfolder that cannot be listed to be empty.


def files_below(system: Any, folder: str) -> Iterator[tuple[str, Any]]:
    """The name and details of every file, at any depth."""
    from fsspec.asyn import AsyncFileSystem

    if system.async_impl and type(system)._find is not AsyncFileSystem._find:
        yield from system.find(folder, detail=True).items()  # an object store's one flat listing
        return
    for name, info in _children(system, folder):
        yield from _at_or_below(system, name, info)


def files_matching(system: Any, folder: str, parts: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The files at or below the matches of a glob, given as its parts below `folder`."""
    from fsspec.utils import glob_translate

    if parts[0] == "**":
        at, below = (re.compile(glob_translate("/".join(parts) + end)) for end in ("", "/**"))
        for name, info in files_below(system, folder):
            relative = name.lstrip("/").removeprefix(folder.strip("/")).lstrip("/")
            if at.match(relative) or below.match(relative):
                yield name, info
        return
    for name, info in _children(system, folder):
        if not fnmatchcase(name.rstrip("/").rpartition("/")[2], parts[0]):
            continue
        if len(parts) == 1:
            yield from _at_or_below(system, name, info)
        elif info["type"] == "directory":
            yield from _all_of(name, files_matching(system, name, parts[1:]))


def _at_or_below(system: Any, name: str, info: Any) -> Iterator[tuple[str, Any]]:
    if info["type"] == "directory":
        yield from _all_of(name, files_below(system, name))
    else:
        yield name, info


def _all_of(folder: str, files: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """A subfolder that its parent listed is there, whatever the error says."""
    try:
        yield from files
    except (FileNotFoundError, PermissionError) as error:
        raise OSError(f"its folder {folder} cannot be listed ({error!r})") from None


def _children(system: Any, folder: str) -> list[tuple[str, Any]]:
    listing = system.ls(folder, detail=True)
    return [(i["name"], i) for i in listing if i["name"].strip("/") != folder.strip("/")]
