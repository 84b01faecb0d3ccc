"""URLs as they are shown: without the parts that may hold a secret.

Secrets are found by their place in a URL, never by their names. The result is for people to read,
in messages, labels and saved notebooks. It must not be used to open a file or to tell two apart.
"""

import re

from nbmapreduce.core.urls import is_url

# Up to the last "@" before the path. People leave a "/" in a password unescaped, too: what follows
# "name:" is taken as one unless it is a port.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/@:\[]*:(?!\d*/)[^@]*@)?(?:[^/?]*@)?")
# Except on the web, a "?" that no "name=" follows is a wildcard.
_QUERY = re.compile(r"^(https?://[^?#]*)[?#].*|\?[\w.-]+=.*", re.IGNORECASE | re.DOTALL)
_LINK_END = re.compile(r"::(?=(?:\w+::)*[A-Za-z][\w+.-]+://)")
_URL_IN_TEXT = re.compile(r"\b[A-Za-z][\w+.-]{1,30}://[^\s'\"<>]*[^\s'\"<>.,:)]")


def links(url: str) -> list[str]:
    """The parts of a chain such as "simplecache::s3://bucket", outermost first."""
    return _LINK_END.split(url)


def without_credentials(name: str) -> str:
    """A URL without its user names, passwords and tokens. A local path is left as it is."""
    if not is_url(name):
        return name
    return "::".join(_CREDENTIALS.sub("", link, count=1) for link in links(name))


def without_secrets(name: str) -> str:
    """A URL without its credentials or its query, which may be signed."""
    if not is_url(name):
        return name
    return "::".join(_QUERY.sub(r"\1", link) for link in links(without_credentials(name)))


def redacted(text: str, url: str = "") -> str:
    """Text with no secret in any of its URLs, nor a secret of `url` that it quotes alone."""
    text = text.replace(url, without_secrets(url))
    text = _URL_IN_TEXT.sub(lambda match: without_secrets(match[0]), text)
    for link in links(url):
        found = _CREDENTIALS.search(link)
        secret = found[0].removesuffix("@").split(":", 1)[-1] if found else ""
        query = link[len(without_secrets(link)) + len(found[0]) :] if found else ""
        text = text.replace(query, "")
        if secret:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
