"""A program that is run as a process: its words, and where its metrics are found."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from sweeps.code.log_patterns import LogPattern
from sweeps.errors import SpecError, brief, suggestion
from sweeps.values import plain

# Other braces, such as JSON's, awk's and those of ${HOME}, are text. {{name}} is the text {name}.
NAME = r"[^\W\d][\w.-]*"
PLACEHOLDER = re.compile(rf"\{{(\{{(?:{NAME}|--{NAME}|--\*)\}})\}}|(?<!\$)\{{({NAME})\}}")
FLAG = re.compile(rf"(?<!\$)\{{--({NAME}|\*)\}}")  # {--name} or {--*}, as a word of its own
SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
OPERATORS = r"(?:^|\s)(\|\|?|&&?|;|\d?>\S*|<)(?=\s|$)"
QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""


@dataclass(frozen=True)
class Command:
    """The spec's `command`, `metrics` and `logs`."""

    words: tuple[str, ...]
    patterns: Mapping[str, re.Pattern[str]]  # by metric; each has one group, which is the value
    logs: tuple[LogPattern, ...] = ()
    python_path: tuple[str, ...] = ()  # for a replay, which has none of the spec's variables

    @classmethod
    def parse(
        cls,
        given: str | Sequence[str],
        metrics: Mapping[str, str],
        logs: Sequence[str] = (),
    ) -> "Command":
        patterns = {name: _pattern(name, text) for name, text in metrics.items()}
        command = cls(_words(given), patterns, tuple(map(LogPattern, logs)))
        command._refuse_misplaced_flags()
        return command

    @property
    def placeholders(self) -> list[str]:
        found = (match[2] for word in self.words for match in PLACEHOLDER.finditer(word))
        return list(dict.fromkeys(filter(None, found)))

    @property
    def flags(self) -> list[str]:
        """The name in each `{--name}`, and "*" for `{--*}`."""
        return [found[1] for word in self.words if (found := FLAG.fullmatch(word))]

    @property
    def texts(self) -> set[str]:
        """What in it may name a file, as the value of `--config=base.yaml` does."""
        return {*self.words, *(word.partition("=")[2] for word in self.words)}

    def check(self, values: Mapping[str, Any]) -> None:
        """Raises ValueError for a value that would not arrive as the text it is."""
        for name, value in values.items():
            text = argument_text(value)
            if "\0" in "".join([text, *_flag(name, value)]):
                raise ValueError(f"{name}: an argument cannot hold a NUL character")
            if shlex.quote(text) != text and f"{{{name}}}" in self._shell_text:
                raise ValueError(
                    f"command: the shell would take {name} = {brief(value)} for code. Give it as "
                    f"an argument: sh -c '... \"$1\"' sh {{{name}}}"
                )

    def refuse_missing_script(self, folder: Path) -> None:
        """The script of `python train.py`, `sh train.sh` or `./train.sh`."""
        first, script = self.words[0], self.words[0]
        if Path(first).name in SHELLS or re.fullmatch(r"python[\d.]*", Path(first).name):
            script = next((word for word in self.words[1:] if word not in ("-u", "-e", "-x")), "")
            if not script.endswith((".py", ".sh")) or script.startswith("-"):
                return
        elif "/" not in first:
            return
        if PLACEHOLDER.search(script) or Path(script).is_absolute():  # it may be on the nodes only
            return
        if not (path := folder / script).is_file():
            near = suggestion(
                path.name, [file.name for file in path.parent.glob(f"*{path.suffix}")]
            )
            raise SpecError(f"command: there is no file {path}; {near}")
        if script == first and not os.access(path, os.X_OK):
            raise SpecError(f"command: {script} may not be run; use `chmod +x {script}`")

    def refuse_missing_program(self, folder: Path, path: str) -> None:
        """For trials on this machine, whose PATH this is."""
        first = self.words[0]
        folders = [str(Path(sys.executable).parent)]
        folders += [str(folder / each) for each in path.split(os.pathsep)]
        program = folder / first if "/" in first else first
        if not PLACEHOLDER.search(first) and not shutil.which(
            program, path=os.pathsep.join(folders)
        ):
            beside = (
                f"; write ./{first} for the file of that name" if (folder / first).is_file() else ""
            )
            raise SpecError(f"command: cannot find a program {first!r} to run{beside}")

    def _refuse_misplaced_flags(self) -> None:
        for word in self.words:
            if not (found := FLAG.search(PLACEHOLDER.sub("_", word))):
                continue
            if word == self._shell_text:
                raise SpecError(
                    f"command: the shell would take the values of {found[0]} for code. Give them "
                    f"as arguments: sh -c '... \"$@\"' sh {found[0]}"
                )
            if word != found[0]:
                raise SpecError(
                    f"command: {found[0]} stands for any number of arguments, so it cannot be a "
                    f"part of {brief(word)}. Make it a word of its own, or write {{{found[0]}}} "
                    "for that very text"
                )
        if FLAG.fullmatch(self.words[0]):
            raise SpecError(f"command: it must start with a program, not {self.words[0]}")

    @cached_property
    def _shell_text(self) -> str:
        """What a shell is given to interpret, as by `sh -c`."""
        shells = [at for at, word in enumerate(self.words) if Path(word).name in SHELLS]
        rest = self.words[shells[0] :] if shells else ()
        return next((text for flag, text in pairwise(rest) if re.fullmatch(r"-[a-z]*c", flag)), "")

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        """The words with each placeholder filled. Only a flag can become several, or none."""

        def fill(match: re.Match[str]) -> str:
            return match[1] or argument_text(values[match[2]])

        others = sorted(values.keys() - {"seed", *self.placeholders, *self.flags})
        argv = []
        for word in self.words:
            if found := FLAG.fullmatch(word):
                for name in others if found[1] == "*" else [found[1]]:
                    argv += _flag(name, values.get(name))
            else:
                argv.append(PLACEHOLDER.sub(fill, word))
        return argv


def argument_text(value: Any) -> str:
    """Text as it is, and anything else as YAML writes it on one line: 0.1, true, null, [1,2]."""
    value = plain(value)
    if type(value) in (str, float):
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _flag(name: str, value: Any) -> list[str]:
    """The arguments that `{--name}` stands for."""
    value = plain(value)
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    return [f"--{name}", *map(argument_text, value if isinstance(value, list) else [value])]


def _words(given: str | Sequence[str]) -> tuple[str, ...]:
    try:
        words = shlex.split(given.replace("\\\n", "")) if isinstance(given, str) else given
    except ValueError as error:
        raise SpecError(f"command = {brief(given)}: {str(error).lower()}") from None
    if not words or not words[0]:
        raise SpecError("command is empty")
    if isinstance(given, str) and (found := re.search(OPERATORS, re.sub(QUOTED, "_", given))):
        raise SpecError(
            f"command = {brief(given)}: no shell runs it, so {found[1]!r} would be an "
            "argument. Put the line in a script, and run that"
        )
    if re.match(r"\w+=", words[0]):
        name = words[0].partition("=")[0]
        raise SpecError(
            f"command: no shell runs it, so it cannot start with {name}=. Set that under "
            "runtime_env.env_vars, or put `env` in front"
        )
    return tuple(words)


def _pattern(name: str, text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise SpecError(f"metrics.{name} = {text!r}: not a regular expression: {error}") from None
    if pattern.groups != 1:
        raise SpecError(
            f"metrics.{name} = {text!r}: put one pair of parentheses around the value, "
            r"as in 'loss: (\S+)', and write other groups as (?:...)"
        )
    return pattern
