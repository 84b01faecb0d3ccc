"""What the processes of one cluster must have in common."""

import sys

PROTOCOL = 1

# Functions travel as bytecode, and records as these libraries encode them.
_MUST_AGREE = ("nbmapreduce", "dill", "pyarrow", "numpy")


def own_versions(with_packages: bool) -> dict[str, str]:
    """The processes of an embedded cluster share one environment, and skip the slow look-up."""
    versions = {"protocol": str(PROTOCOL), "Python": "{}.{}".format(*sys.version_info)}
    if with_packages:
        from importlib.metadata import version

        versions |= {name: version(name) for name in _MUST_AGREE}
    return versions


def version_conflict(master: dict[str, str], peer: dict[str, str], role: str) -> str | None:
    differences = [
        f"{name} {version} where the master has {master[name]}"
        for name, version in peer.items()
        if master.get(name, version) != version
    ]
    if not differences:
        return None
    return (
        f"This {role} has {', and '.join(differences)}. Functions and records travel between "
        "them, so install the same versions on every host."
    )
