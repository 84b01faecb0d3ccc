"""What a job's tasks need to know of the notebook, taken when the job starts."""

import logging
import pickle
import sys

from nbmapreduce import closures
from nbmapreduce.api.job import caches
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.stages import (
    JobSettings,
    new_id,
)
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.plan import operators as op
from nbmapreduce.settings import process


def job_settings(name: str) -> JobSettings:
    options = current_options()
    now = process.snapshot()
    earlier = {stage: then for stage, then in caches.settings().items() if then != now}
    for_tasks = op.TaskSettings(
        process=closures.PROCESS,
        folder=working_folder(),
        compile=options.compile,
        combiner_passes=options.combiner_passes,
        call_seconds=options.call_seconds,
        check_merges=options.check_merges,
        log_level=logging.getLogger().level,
        watched=options.progress and "IPython" in sys.modules,
        notebook=now._replace(earlier=earlier),
    )
    return JobSettings(new_id(), options.job_name or name, pickle.dumps(for_tasks), options.backups)
