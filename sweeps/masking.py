"""Knows which values are secrets, masks them in text that is shown, and finds them in files.

Nothing that a trial made is masked where it is stored: only what it printed, and its errors.
"""

import json
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

SHORTEST = 6  # characters
WORDS = {"KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "PASSPHRASE"}
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/\s]+)@")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SETTING = re.compile(r"[A-Za-z]{1,10}|[/~.].*")  # such as `offline`, or a path


class Secrets:
    """The secrets are

    - the values of the spec's `env_vars`;
    - those of other variables, inherited or in a `.env` file, that are named like keys;
    - the password in a URL that any variable holds.

    A plain number is never one.
    """

    def __init__(
        self,
        declared: Mapping[str, str] = {},
        env_files: Iterable[str] = (),
        inherited: Mapping[str, str] = os.environ,
    ) -> None:
        self.declared, self.env_files, self.inherited = declared, env_files, inherited

    def mask(self, text: str) -> str:
        """With `$NAME` for each secret, also where that is quoted or URL-encoded."""
        for spelling, name in self._spellings if text else ():
            text = text.replace(spelling, f"${name}")
        return text

    def held_by(self, content: bytes | Path) -> str | None:
        """The name of a secret that occurs in these bytes, or in this file."""
        if not self.needles:
            return None
        if isinstance(content, Path):
            with (
                content.open("rb") as file,
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as map_,
            ):
                return next((name for text, name in self.needles if map_.find(text) >= 0), None)
        return next((name for text, name in self.needles if text in content), None)

    def load(self) -> None:
        """Read the `.env` files now, and not on first use."""
        self._spellings, self.needles  # noqa: B018

    @cached_property
    def _spellings(self) -> list[tuple[str, str]]:
        """Each with its variable's name, the longest first."""
        names = {}
        others = [*self.inherited.items(), *_read(self.env_files)]
        for name, value in [*others, *self.declared.items()]:
            passwords = [
                each for found in _URL_PASSWORD.findall(value) for each in (found, unquote(found))
            ]
            whole = name in self.declared or (
                is_named_like_a_key(name) and not value.startswith("/")
            )
            for secret in [value, *passwords] if whole else passwords:
                if len(secret) >= SHORTEST and (secret != value or not _NUMBER.fullmatch(secret)):
                    names.update(dict.fromkeys(_encodings(secret), name))
        return sorted(names.items(), key=lambda item: -len(item[0]))

    @cached_property
    def needles(self) -> list[tuple[bytes, str]]:
        """What files and cells are searched for. A plain setting under `env_vars` is not."""
        return [
            (os.fsencode(text), name)
            for text, name in self._spellings
            if is_named_like_a_key(name) or not _SETTING.fullmatch(self.declared.get(name, ""))
        ]


def is_named_like_a_key(name: str) -> bool:
    """By whole words: `HF_TOKEN` is, and `TOKENIZER` is not."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)
    return name.upper() == "PGPASSWORD" or not WORDS.isdisjoint(map(str.upper, words))


def is_secret(name: str, value: str) -> bool:
    return is_named_like_a_key(name) or bool(_URL_PASSWORD.search(value))


def env_files_around(folder: str | Path) -> list[str]:
    """The `.env` files in a spec's folder and above it, where `load_dotenv` would find them."""
    folders = [Path(folder), *Path(folder).parents]
    paths = (each / name for each in folders for name in (".env", ".env.local"))
    return [str(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113 (never raises)


def _read(env_files: Iterable[str]) -> list[tuple[str, str]]:
    pairs = []
    for path in filter(lambda path: os.access(path, os.R_OK), env_files):
        from dotenv import dotenv_values

        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            pairs += [(k, v) for k, v in dotenv_values(stream=file).items() if v]
    return pairs


def _encodings(secret: str) -> set[str]:
    raw = os.fsencode(secret)
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    in_urls |= {re.sub("%..", lambda code: code[0].lower(), url) for url in in_urls}
    return {secret, repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1], *in_urls}
