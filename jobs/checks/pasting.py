"""Finds and corrects the characters and placeholders that come with text copied from a guide, a slide or a chat."""

import re

_IN_PATHS = (
    r"\[(?i:path.to|your)[\w -]{1,40}\]|(?<![\w\]}*])\[[\w-]{0,30}(?i:dir|path|folder|root)\](?=/)|"
    r"(?:(?<![\w.-])|(?<=:-))/?(?i:path[/_-]to)/[\w./-]*"
    r"|(?<![\w.-])/your/[\w./-]*|(?<=[/ ])path_to_\w{1,60}\.\w+(?![\w=])"
    r"|(?<=/)(?:(?i:your[-_]?(?:user|name|net|account|project|env|path|dir|data|repo)[\w-]{0,20})|USER_?NAME)(?![\w.-])"
    r"|(?<![\w.])/(?:home|scratch|users)/(?i:x{3,}|user_?name)(?![\w.-])"
    r"|(?<![\w${.-])(?:[A-Z]+_){0,3}(?:IMAGE|CONTAINER|SCRIPT|FILE|PROGRAM)_?NAME\.(?:sif|py|sh)\b"
)
_IN_WORDS = (
    r"(?<![\w$/{-])(?i:your[-_.]?(?:e-?mail|user|name|account|project|env|conda|venv|partition|script|program|image"
    r"|container|data|model|api|token|key|path|dir|wandb|hf_)[\w-]{0,20})\b(?!=)"
    rf"|{_IN_PATHS}|(?<![$\w{{])(?:CHANGE_?ME|REPLACE_?ME)\b|(?<=activate )(?:[A-Z]+_)?ENV(?:IRONMENT)?_?NAME\b"
    r"|(?<==)(?:(?:hf_|sk-)?(?:\.{3,}|(?i:x{4,}))|XXX|TODO|FIXME)(?!\S)|(?<![\w.])\.\.\./(?=\w)|(?<=/)\.\.\.(?=/)"
    r"|(?:(?<==)|(?<=cd ))(?:PATH_TO_\w+|INSERT_\w+|[A-Z_]{2,40}_HERE\b|__[A-Z_]{2,40}__|@[A-Z_]{2,40}@)"
    r"|(?<![\w${])(?:PLACEHOLDER|REPLACE_WITH_\w+)(?![\w=])|(?<==)[Yy]our [A-Za-z]{2,20}\b"
    r"|(?<=[= ])\{\{ ?[A-Za-z_]\w{1,40} ?\}\}"
)
_AS_VALUE = (
    r"(?<=[= ])(?:(?:MY_?)?(?:PROJECT|ACCOUNT|PARTITION|ALLOCATION)_(?:ID|NAME|CODE|NUMBER)|ACCOUNT|PARTITION|TODO"
    r"|(?:\w+[-_])?(?i:x{3,})|(?i:my_?(?:account|partition)|(?:account|partition|project|allocation)[-_]?name)"
    r"|TBD|FIXME|(?i:placeholder)|[?*]{3,}"
    r"|\[[\w -]{0,20}(?i:account|partition|project|allocation|name|mail)[\w -]{0,20}\]"
    r"|__[A-Z_]{2,40}__|\{\{? ?\w{2,40} ?\}\}?)(?![^\s@])"
)
PLACEHOLDER = re.compile(
    r"<[A-Za-z][\w .@/-]{0,40}(?<! )>|[(\[][\w .@-]{0,40}\b(?i:your|here)\b[\w .@-]{0,40}[)\]]|"
    f"{_IN_WORDS}|{_AS_VALUE}"
)
PLACEHOLDER_IN_QUOTES = re.compile(
    rf"""{_IN_PATHS}|(?<=[= ]["'])(?:(?:YOUR|your)[_-][\w-]{{1,40}}|<(?i:your|path|insert)[\w /-]{{0,40}}>)(?=["'/])"""
    r"""|(?<=[A-Z]=["'])(?:<[A-Za-z]+[ _-][\w -]{1,40}>|(?:hf_|sk-)?(?:\.{3,}|(?i:x{4,}))|CHANGE_?ME|TODO)(?=["'])"""
    r"""|(?<=[/"'])<[\w-]+>(?=/)|(?<=[= ]["'])<[\w-]{0,30}(?i:dir|path|folder)>(?=["'])"""
    r"""|(?<=[= ]["'])<[\w-]{0,30}(?i:file|input|name|dataset|config|checkpoint|script)[sS]?>(?=["'])"""
    r"""|(?<![\w${*])(?:REPLACE_WITH_\w+|(?:CHANGE|REPLACE)_?ME)(?![\w=*])"""
    r"""|(?<==["'])(?:PATH_TO_\w+|(?i:your [a-z ]{2,30}here|path to [\w .-]{2,60}))"""
)
# In a command, brackets are code, and `<in.dat> out.dat` is two redirections.
PLACEHOLDER_IN_CODE = re.compile(r"(?<![<\d])<[A-Za-z][\w /-]{0,40}(?<! )(?<! \d)>|<[\w.-]{1,40}>(?= *$)|" + _IN_WORDS)
ODD_SPACE = re.compile("[\u00a0\u2000-\u200d\u202f\u2060\u3000\ufeff]")
DASHES = re.compile(r"(?<!\S)-?[‐‑‒–—−][‐‑‒–—−-]?(?=[A-Za-z])")
CURLY_QUOTE = re.compile(r"(?<![^\s=])[“”„‘’]")


def plain_spaces(line: str) -> str:
    return ODD_SPACE.sub(lambda found: " " if found[0].isspace() else "", line)


def plain_dashes(line: str) -> str:
    def hyphens(found: re.Match[str]) -> str:
        is_long = len(found[0]) > 1 or re.match(r"[A-Za-z]{3}|[A-Za-z]{2}=", line[found.end() : found.end() + 3])
        return "--" if is_long else "-"

    return DASHES.sub(hyphens, line)


def plain_quotes(line: str) -> str:
    return line.translate(str.maketrans("“”„‘’", '"""\'\''))
