"""How a plugin says that it failed."""


class Fatal(Exception):
    """An error that trying again cannot cure, so the job fails at once.

    Any other exception fails the attempt, and the task is tried again. In a vertex with a
    `dead_letter`, the record goes there instead, whatever the exception.
    """


class Misconfigured(Fatal):
    """The job file is at fault, and not the record that happens to be handled."""
