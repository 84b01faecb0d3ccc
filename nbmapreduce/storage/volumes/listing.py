"""Which volumes a store has. Light, since every master loads it as it starts."""

import os

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.redaction import redacted
from nbmapreduce.core.urls import is_url
from nbmapreduce.storage.volumes.layout import VOLUMES


def volume_numbers(location: str, at_least: int) -> list[int]:
    """The volumes in a store's `volumes` folder, and those that a save would make."""
    try:
        if is_url(location):
            from nbmapreduce.storage.volumes.url_volume import folder_names

            names = folder_names(f"{location}/{VOLUMES}")
        else:
            names = os.listdir(os.path.join(location, VOLUMES))
    except FileNotFoundError:
        names = []
    except OSError as error:
        raise StoreError(
            redacted(f"The store at {location} cannot be opened: {error}", location)
        ) from None
    found = {int(name) for name in names if name.isdecimal() and str(int(name)) == name}
    return sorted(found.union(range(at_least)))
