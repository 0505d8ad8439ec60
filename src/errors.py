"""Exceptions that the user can resolve. The CLI prints their message without a traceback and exits with status 2."""


class InputError(Exception):
    """An invalid argument, setting or file, and the base class of every error that the user can resolve.

    The message names the parameter or path, the invalid value and a suggested fix.
    """


class FileWriteError(InputError):
    """A file cannot be written or deleted, for example because it is read-only or open in another program."""


class DiskFullError(FileWriteError):
    """A file cannot be written because the disk is full or the disk quota is exceeded."""


class GPUMemoryError(InputError):
    """The model weights or a single prompt do not fit in GPU memory."""
