"""How a plugin says that it failed."""


class Fatal(Exception):
    """An error that trying again cannot cure, so the job fails at once.

    Any other exception fails the attempt, and the task is tried again.
    """
