"""The services that every master runs."""

from nbmapreduce.cluster.master.policy.service import PolicyService
from nbmapreduce.cluster.master.service import MasterService
from nbmapreduce.cluster.master.status.pages import PageService
from nbmapreduce.cluster.master.storage.service import StorageService

SERVICES: list[type[MasterService]] = [StorageService, PolicyService, PageService]
