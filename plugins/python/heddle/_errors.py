"""How a plugin says that it failed."""


class Fatal(Exception):
    """An error that trying again cannot cure, so the job fails at once.

    Any other exception fails the attempt, and the task is tried again. In a vertex with a
    `dead_letter`, the record goes there instead, unless the exception came from the SDK and is
    about the job: its config, secrets, files or types.
    """


class Misconfigured(Fatal):
    """The job file or the plugin is at fault, and not the record that happens to be handled."""
