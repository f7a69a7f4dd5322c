"""Does what a user does when an import asks: runs the call that it prints."""

import cltune


def as_proposed(frame, **arguments):
    try:
        return cltune.analyse(frame, **arguments)
    except cltune.CltuneError as error:
        if "cltune proposes" not in str(error):
            raise
        return eval(str(error).splitlines()[-1], {"cltune": cltune, "frame": frame})
