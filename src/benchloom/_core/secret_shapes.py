"""Recognises a secret by the name that it is given under, or by its own form.

A setting that is taken for a secret is no longer compared, so a name that may be harmless needs a random-looking value.
"""

import re
from collections.abc import Callable
from functools import lru_cache

# These match a name's words, in lower case and joined by underscores.
_PASSWORD = re.compile(r"(password|passwd|passphrase|\w_pwd|(db|user|admin|root|proxy|smtp|redis|ssh)_?pass)$")
_CREDENTIAL = re.compile(
    r"(^|_)((access|api|auth|hf)?token|credentials?|auth|authorization|bearer|cookie|jwt)$|secret$"
    r"|(api|access|account|admin|auth|encryption|licen[cs]e|master|private|secret|signing|subscription)_?keys?$"
)
_PERHAPS = re.compile(r"(^|_)(key|pass|pat|pw|sas|sig|signature|credentials?)(_|$)|(token|secret|password)(_|$)")
_IN_A_VARIABLE = re.compile(
    r"(^|_)(key|pass|pat|pw|creds|passcode|auth_header)$|(secrets?|passwords?)(_|$)"
    r"|token(_(prod|production|dev|test|staging|ci|read|write|admin|old|new|backup|value))?$"
)
_HARMLESS = re.compile(
    r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|stop|special|start|end|first|last|next|per|max|min|num|limit|image|no)_token$"
    r"|(^|_)(per_\w+|padding|unknown|separator|sentinel|pool|think|eod|audio|video)_token$"
    r"|(^|_)(cache|sort|partition|public|model|data|dataset|object|run|text|input|output|label)_key$"
    r"|(^|_)(metric|join|group|shard|column|prompt|answer|split|task)_key$|^primary_key$"
    r"|(^|_)(compiler|opt|forward|backward)_pass$|^old_pwd$|(^|_)(no|ask)_password$"
    r"|_(env|file|path|dir|name|url|type|mode|model|prefix|stdin|budget|limit|length|count|size|format)$"
    r"|(no|use|skip|able|with|require)_auth$"
)
_SWITCH = re.compile(r"|[01]|\.\.\.|true|false|yes|no|on|off|none|null|auto|basic|bearer|digest", re.IGNORECASE)
_NO_CREDENTIAL = re.compile(
    r"""[\d.]{1,7}(k|M|m?s)?([,x ][\d.]{1,7}(k|M|m?s)?)*  # Amounts
    |<.*>|\[[A-Z]+\]  # A model's token
    |(~|\.{0,2})/[a-z_.-]+\d*(/[\w.-]+)*|([\w.=-]+/)+[\w.-]+\.[a-z]{2,11}  # A path""",
    re.VERBOSE,
)
_RANDOM = re.compile(
    r"(?<![^\W_])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[^\W_]{12}|[A-Za-z]{24}|^(sk-|hf_)|[\da-f]{8}(-[\da-f]{4}){3}"
)
_REFERENCE = re.compile(r"(?:\w+ )?(?:\$?\{(\w+)(?::[-?][^}]*)?\}|\$([A-Z_][A-Z\d_]*|[a-z_]+)|\$\(.*|`.*)")

# Most of what programs print has none of these, and is spared the slower patterns.
_CLUE = re.compile(r"token|secret|pass|pw|key|auth|cred|cookie|bearer|sig|sas|jwt|pat\b|://|-u|[_-]\w{12}|akia|eyj")
_NAME = re.compile(
    r"""(?<![\w.-])(?:(?P<option>--?[A-Za-z][\w.-]{0,63})(?:[ \t]|\\\n)++(?!-)
    |(?P<name>[\w.-]{1,128}+)(?P<link>\\?["']?(?:[ \t]++=[ \t]++|[ ]?=(?!=)[ ]?|[ \t]*+:(?!//)[ \t]*+)))""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?:(?i:bearer|basic|token|(?:api-?)?key|negotiate|oauth|ssws)[ ](?![-\s]))?(?:\[(?=\\?["']))?
    (?:\\?"(?P<double>[^"\n]*?)\\?"|'(?P<single>[^'\n]*)'
    |(?P<bare>(?:[^\s'"\\;|<>)}&,${]++|\$?\{\w+\}|[${]|\\[ $&;]|[&,](?![\w.-]+=|[\s&]|$))+))""",
    re.VERBOSE,
)
_BY_FORM = re.compile(
    r"""://(?P<login>[^\s/:@'"]*:[^\s/'"]+|[\w%.~-]{12,})@
    |(?<![\w-])(?:-u|--user|--proxy-user)[ =]['"]?(?P<user>[A-Za-z][\w.@-]*:(?!//)[^\s'"]+|[\w-]{16,}(?=:))
    |;[ ]?(?i:pwd)=(?P<odbc>[^\s;'"/][^;'"\n]*)
    |(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<webhook>[\w/-]+)
    |\b[Bb]earer[ ](?P<bearer>(?=[A-Za-z]*[\d_.-]\w)[\w.~+/=-]{8,})
    |(?<![\w-])(?P<issued>hf_[A-Za-z\d]{30,}|(?:gh[pousr]|github_pat)_\w{30,}|(?:sk|glpat|nvapi|xox[abp])-[\w-]{20,}
        |AKIA[A-Z\d]{16}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+)""",
    re.VERBOSE,
)


def is_secret(name: str, value: str) -> bool:
    """Whether a value is a secret, given the name of its variable, key, option or header."""
    words = _words(name)
    if _HARMLESS.search(words) or _SWITCH.fullmatch(value):
        return False
    if _PASSWORD.search(words):
        return True
    if _NO_CREDENTIAL.fullmatch(value):
        return False
    if _CREDENTIAL.search(words):
        return True
    if name.rpartition(".")[2].isupper() and _IN_A_VARIABLE.search(words):
        return is_distinctive(value)
    return bool(_PERHAPS.search(words) and _RANDOM.search(value))


def is_distinctive(value: str) -> bool:
    """Whether a text that has this value cannot have it by chance, as it could a word or a number."""
    return len(value) >= 16 or (len(value) >= 8 and not value.isalpha() and not value.replace(".", "").isdigit())


def is_reference(value: str) -> bool:
    """Whether a value only says where to find the secret, as `$NAME`, `{name}` and `$(cat file)` do."""
    return bool(_REFERENCE.fullmatch(value))


def referred_name(name: str, value: str) -> str | None:
    """The variable or placeholder that holds a secret, as told by `--token $NAME` or by `api_key_env: NAME`."""
    if name.endswith("_env"):
        return value if is_secret(name.removesuffix("_env"), "word") else None
    match = _REFERENCE.fullmatch(value)
    return match[1] or match[2] if match and is_secret(name, "word") else None


def with_values_replaced(text: str, replace: Callable[[str, str], str]) -> str:
    """Put `replace(name, value)` in place of each value that a command, URL, header or JSON text gives a name.

    A value that is a secret by its form alone comes with the name `password`.
    """
    if not _CLUE.search(text.lower()):
        return text
    text = _BY_FORM.sub(lambda match: _replaced_by_form(match, replace), text)
    pieces, done = [], 0
    for match in _NAME.finditer(text):  # A harmless name's value may hold further names.
        name = match["option"] or match["name"]
        if match.start() < done or not _may_name_one(name) or not (found := _VALUE.match(text, match.end())):
            continue
        value = found[group := str(found.lastgroup)]
        if not _is_prose(match, value) and (new := replace(name, value)) != value:
            pieces += [text[done : found.start(group)], new]
            done = found.end(group)
    return "".join([*pieces, text[done:]])


@lru_cache(4096)
def _may_name_one(name: str) -> bool:
    return is_secret(name, "1a" * 8)


def _replaced_by_form(match: re.Match[str], replace: Callable[[str, str], str]) -> str:
    found = match[str(match.lastgroup)]
    password = found.partition(":")[2] or found
    if replace("password", password) == password:  # As in https://user:${PASSWORD}@host.
        return match[0]
    return match[0].replace(found, replace("password", found))


def _is_prose(match: re.Match[str], value: str) -> bool:
    """Whether it may be a sentence's colon, as in `unexpected token: name`, and not a header's."""
    is_header = match["name"] and ("-" in match["name"] or match["name"].lower() == "authorization")
    return (match["link"] or "").strip() == ":" and not is_header and not is_distinctive(value.rstrip("."))


@lru_cache(4096)
def _words(name: str) -> str:
    if " " in name:
        return ""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.removeprefix("-D").rpartition(".")[2])).lower()
