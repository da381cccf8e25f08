"""Penn Treebank tokens without Java, following the conventions of Stanford's tokenizer 3.4.1.

At each position every rule is tried, and the longest match wins; of equals, the earlier rule.
A rule's `token` group, where it has one, is what it consumes: the rest is context that counts
towards its length.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator

_LETTER = r"(?:(?![²³¹¼-¾⁰-₉⅐-↉①-⓿\U00010000-\U0010ffff])[^\W\d_])"
_ALPHANUMERIC = rf"(?:{_LETTER}|\d)"
_WORD_LETTER = rf"(?:{_LETTER}|[\u00ad\u0300-\u036f])"  # With soft hyphens and combining accents.
_WORD_PART = rf"{_WORD_LETTER}(?:{_WORD_LETTER}|\d)*"
_WORD = rf"{_WORD_PART}(?:[.!?]{_WORD_PART})*"
_APOSTROPHE = r"(?:['’]|&apos;)"
_ANY_APOSTROPHE = r"(?:['’`‘]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = rf"[nN]{_ANY_APOSTROPHE}[tT]"
_COMPOUND_PART = rf"(?:[dDoOlL]{_ANY_APOSTROPHE}{_ALPHANUMERIC})?{_ALPHANUMERIC}+"
_COMPOUND = rf"{_COMPOUND_PART}(?:[-_‐‑]{_COMPOUND_PART})*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])*"
_HYPHENATED = r"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:[A-Za-z](?:\.[A-Za-z])+\.|[A-Za-z0-9]+))+"
_SLASHED_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_JOINED_CAPITALS = r"[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
_HOST = r"""www\.(?:[\w-]+\.)+[A-Za-z]{2,4}|(?:[^\s"`'|!(){}$,-_]+\.)+(?i:com|net|org|edu)"""
_ADDRESS_END = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""

# These keep their full stop. The first kind can end a sentence; the second comes before a name.
_CLOSING_ABBREVIATIONS = """
    jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
    ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt
    wis wisc wyo inc co cos corp pp?t[ye]s? ltd plc rt bancorp bhd assn univ intl sys
    tel est ext sq jr sr bros ed\\.d ph\\.d blvd rd esq bldg etc al seq
"""
_CAPITALISED_ABBREVIATIONS = (
    "A(?i:rk|z)|D(?i:el)|I(?i:ll)|L[aA]|M(?i:[ai]ss)|O(?i:re)|P[aA]|T(?i:ex)|W(?i:ash)"
)
_OPENING_ABBREVIATIONS = """
    mr mrs ms drs? profs? sens? reps? attys? lt col gen messrs govs? adm rev maj sgt cpl pvt capt ste? ave
    pres lieut hon brig co?mdr pfc spc supts? det mt ft adj adv asst assoc ens insp mlle mme msgr sfc
    vs alex wm jos cie cf treas invt elec natl m[ft]g dept ph
"""
_SENTENCE_STARTS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More
    Mr\\. Ms\\. Now Once One Other Our She Since So Some Such That The Their Then There These They This We
    What When While Yet You
"""
_SYMBOLS = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"£": "#", "€": "$", "¤": "$", "¢": "cents", "…": "..."},
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": "''", "&apos;": "'", "&nbsp;": ""},
    **dict.fromkeys("–—―", "--"),
    **{'"': "''", "“": "``", "«": "``", "”": "''", "»": "''", "‘": "`", "‹": "`", "’": "'", "›": "'"},
}


def _any_of(words: str) -> str:
    return "|".join(words.split())


def _capitalised(words: str) -> str:
    return "|".join(f"{word[0]}(?i:{word[1:]})" for word in words.split())


def _straighten(token: str) -> str:
    return token.replace("&apos;", "'").replace("’", "'").replace("‘", "`")


def _spell_out(token: str) -> str:
    return "".join(_SYMBOLS.get(character, character) for character in token)


def _spell_out_parentheses(token: str) -> str:
    return token.replace("(", "-lrb-").replace(")", "-rrb-")


def _symbol(token: str) -> str:
    if token in _SYMBOLS:
        return _SYMBOLS[token]
    # Emoji and invisible characters are dropped.
    return token if unicodedata.category(token)[0] in "PSN" and ord(token) <= 0xFFFF else ""


_RULES: list[tuple[str, Callable[[str], str]]] = [
    # Words that are split: can|not, gon|na, dog|'s, do|n't.
    (r"(?i:(?P<token>can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|(?:lem|gim)(?=me))(?:not|..))", str),
    (r"(?i:(?P<token>'t)(?:is|was))", str),
    (rf"(?P<token>{_WORD}){_CLITIC}", str),
    (rf"(?P<token>[A-Za-z]*[A-MO-Za-mo-z]){_NEGATION}", str),
    (_WORD, str),
    # Words that keep their apostrophe.
    (rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}|em|[2-9]0s|till?|cause)|'[nN](?=\s)|’[nN]", str),
    (rf"(?i:(?:dunkin|somethin|ol|[ldj]){_APOSTROPHE}|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|nor'easter)", str),
    (rf"[A-HJ-XZn]{_ANY_APOSTROPHE}{_LETTER}{{2,}}", str),
    (rf"{_LETTER}+[aeiouyAEIOUY]{_ANY_APOSTROPHE}[aeiouA-Z]{_LETTER}*", str),
    (rf"(?P<token>[yY]{_APOSTROPHE}){_LETTER}", str),
    (rf"(?P<token>{_CLITIC}|{_NEGATION})[^A-Za-z]", _straighten),
    # Tags and addresses.
    (r"</?[A-Za-z][A-Za-z0-9_:.-]*(?: +[A-Za-z][A-Za-z0-9_:.-]*)* */?>", str),
    (rf"(?i:https?)://{_ADDRESS_END}", str),
    (rf"(?:{_HOST})(?:/{_ADDRESS_END})?", str),
    (r"""[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+""", str),
    (rf"@[A-Za-z_][A-Za-z_0-9]*|#{_WORD_LETTER}+", str),
    # Numbers.
    (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", str),
    (r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)", str),
    (r"(?:\d{1,4}[- ])?\d{1,4}/\d{1,4}", str),
    (r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}", _spell_out_parentheses),
    (rf"(?P<token>{_APOSTROPHE}\d\d)\s", str),
    (r"[A-Z]*\$|(?i:c\+\+|[cf]#)", str),
    # Full stops that belong to their word.
    (rf"(?P<token>(?:(?i:{_any_of(_CLOSING_ABBREVIATIONS)})|{_CAPITALISED_ABBREVIATIONS})\.)(?s:..)", str),
    (rf"(?P<token>[A-Za-z])\.\s+(?:{_capitalised(_SENTENCE_STARTS)})\s", str),
    (rf"(?i:{_any_of(_OPENING_ABBREVIATIONS)})\.", str),
    (rf"{_ACRONYM}\.", str),
    (r"(?P<token>(?i:ca|figs?|prop|nos?|art|pp|op)\.)\s?\d", str),
    *[(rf"(?P<token>{word}\.)[,;:]", str) for word in (_WORD, _COMPOUND, _HYPHENATED, _JOINED_CAPITALS)],
    # Compounds.
    (_COMPOUND, str),
    (_HYPHENATED, str),
    (rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}", str),
    (_JOINED_CAPITALS, lambda token: token.replace("&amp;", "&")),
    (r"(?i:pro-|anti-|-[lr][rsc]b-)", str),
    (rf"{_CLITIC}(?<!'.)(?<!'..)|{_NEGATION}", _straighten),
    # Punctuation.
    (r"(?P<token>[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]", _spell_out_parentheses),
    (r"\.{3,}|\.(?: \.){2,4}", lambda token: "..."),
    (r"-+", lambda token: "--" if 3 <= len(token) <= 4 else token),
    (r"[?!]+|\*+|_+|@+|#+|<<|>>|''", str),
    (r"[`‘’“”«»‹›]{1,2}", _spell_out),
    (r"&(?:amp|lt|gt|quot|apos|nbsp);|\S", _symbol),
]
_COMPILED = [(re.compile(pattern), rewrite) for pattern, rewrite in _RULES]
_SPLIT_WORDS = "cannot|gonna|wanna|gotta|lemme|gimme"
_SIMPLE = re.compile(rf" *(?!(?i:{_SPLIT_WORDS})\b)([A-Za-z]+(?=\s)|[.,](?=\n))")


def treebank_tokens(caption: str, following: str = "") -> Iterator[str]:
    """The lower-case tokens of one line, punctuation included.

    As in the official tokenizer, the `following` line decides whether a last "B." ends a sentence.
    """
    text, position = f"{caption}\n{following}\n", 0
    while position < len(caption):
        if simple := _SIMPLE.match(text, position):  # Only a short cut: most words need no rule.
            token, position = simple[1], simple.end()
        elif text[position].isspace():
            token, position = "", position + 1
        else:
            token, position = _longest_match(text, position)
        if token := token.replace("\u00ad", ""):
            yield token.lower().replace(" ", "\u00a0")


def _longest_match(text: str, position: int) -> tuple[str, int]:
    matches = [(match, rewrite) for rule, rewrite in _COMPILED if (match := rule.match(text, position))]
    match, rewrite = max(matches, key=lambda candidate: candidate[0].end())
    token = match["token"] if match.re.groups else match[0]
    return rewrite(token), position + len(token)
