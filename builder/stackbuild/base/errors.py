"""The base classes of all errors that users see."""

from stackbuild.base.masking import mask_tokens

FREE_SPACE = "Free some space (`stackbuild prune` may help), or move the store: STACKBUILD_HOME."


class StackbuildError(Exception):
    """An operation failed. `hint` is the next step, and `code` is stable for scripts."""

    exit_code = 1

    def __init__(self, code: str, message: str, hint: str) -> None:
        message, hint = mask_tokens(message), mask_tokens(hint)
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint


class InputError(StackbuildError):
    """The command line or an input file is wrong, so trying again unchanged cannot help."""

    exit_code = 2
