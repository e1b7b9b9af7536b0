"""The ways in which a job ends early."""


class CommitFault(Exception):
    """The commit cannot be checked, and that is the commit's doing. Its run fails."""


class WorkerFault(Exception):
    """The worker could not do its part. The job is tried again, and then ends as `error`."""


class DiskFull(WorkerFault):
    """The disk of the worker's caches is full."""


class Interrupted(Exception):
    """The worker is shutting down, or has lost the job's lease."""
