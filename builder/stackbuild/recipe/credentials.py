"""Recognizes credentials in a recipe's text, by a variable's name or by a value's shape."""

import re

# The patterns are compiled on first use, as most recipes have no variables.
_SECRET_WORD = r"\w*(PASSWORD|PASSWD|PASSPHRASE|SECRET)|CREDENTIALS?"
_SECRET_ENDING = (
    r".*(TOKEN|(API|ACCESS|SECRET|PRIVATE|ACCOUNT|LICEN[CS]E|MASTER|KAGGLE|WANDB)_?KEY)"
    r"|(.*_)?(PAT|AUTH)|(?!(FIRST|SECOND|SINGLE|TWO|MULTI|FORWARD|BACKWARD|LOW|HIGH)_).*_(PASS|PWD)"
)
_SUSPECT_WORDS = {"TOKEN", "KEY", "APIKEY", "AUTH", "PAT", "PASS"}
_ABOUT_A_SECRET = (
    r".*_(PATH|FILE|DIR|URL|URI|ENDPOINT|NAME|ID|ARN|LENGTH|LIMIT|TYPE|STORE|BACKEND|HELPER|COMMAND)"
    r"|(.*_)?(PUBLIC_KEY|(BOS|EOS|PAD|UNK|SEP|CLS|MASK|START|STOP|END|MAX|MIN|PER)_TOKEN)"
)
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none"}
_PATH = r"(~|\.\.?|\$\w+|\$\{\w+\})?/.*"
_RANDOM = r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]*[A-Za-z0-9]{16}[\w+/=.-]*"
_AWS_SECRET = r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{40}"
# A value that starts with `$` is a reference to a secret, and not the secret.
_SHAPES = r"""(?x)
    ://[^\s/:@]*:(?!\d+/)[^\s@$][^\s@]*@                       # a URL with a password,
    | https?://[\w-]{20,}@                                     # with a token as its user,
    | ://[^\s/]+(/conda)?/t/[\w-]{16,}                         # or with conda's token
    | (?i:[?&](\w*token|api_?key|sig|[\w-]*signature)=)[^\s$&]
    | (?i:\b(password|pwd|accountkey)=)[^\s$/"']
    | \b(Bearer|Authorization:\s*\w+)\s+[\w.+/=-]{16,}
    | hooks\.slack\.com/services/\w | discord(app)?\.com/api/webhooks/\w
    | -----BEGIN[A-Z\ ]*PRIVATE\ KEY
    | (?<![\w-])(
        hf_[A-Za-z0-9]{30} | gh[pousr]_[A-Za-z0-9]{30} | github_pat_\w{22} | glpat-[\w-]{20}
        | sk-(ant-|proj-)[\w-]{20} | sk-[A-Za-z0-9]{20} | xox[abprs]-[\w-]{10} | pypi-Ag[\w-]{20}
        | (AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | nvapi-[\w-]{20} | eyJ[\w-]+\.eyJ[\w-]+\.
    )
    """


def has_credential(text: str) -> bool:
    """Tells whether `text` holds a URL with a password, or a token of a well-known shape."""
    return bool(re.search(_SHAPES, text))


def is_credential(name: str, value: str) -> bool:
    """Tells whether a variable holds a credential, and not a setting or a path."""
    if has_credential(value):
        return True
    name = name.upper()
    is_path = re.fullmatch(_PATH, value) and not re.fullmatch(_AWS_SECRET, value)
    if is_path or value.lower() in _SWITCHES or re.fullmatch(_ABOUT_A_SECRET, name):
        return False
    words = name.split("_")
    if re.fullmatch(_SECRET_ENDING, name) or any(re.fullmatch(_SECRET_WORD, x) for x in words):
        return True
    return not _SUSPECT_WORDS.isdisjoint(words) and bool(re.fullmatch(_RANDOM, value))
