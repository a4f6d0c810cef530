"""The user's home, as a worker of the embedded Ray must see it."""

from collections.abc import Mapping

USER_HOME = "BENCHLOOM_USER_HOME"


def with_user_home(env: Mapping[str, str]) -> dict[str, str]:
    """These variables with the user's own HOME, so that their caches and logins are found.

    The embedded Ray's daemons run with a stand-in.
    """
    return dict(env) | ({"HOME": env[USER_HOME]} if env.get(USER_HOME) else {})
