"""The working folder as a package, for a user's modules whose own names are taken.

A user's `callbacks.py` is `caption_metrics.working_folder.callbacks`. Any process can import that name, so
what the module defines can be pickled for a loader's workers.
"""

__path__ = [""]  # To the import system, "" is the working folder.
