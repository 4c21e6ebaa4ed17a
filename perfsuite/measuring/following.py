"""Has one engine follow another's answers. Each is loaded for that alone, and is not timed."""

import json
from collections.abc import Iterator
from itertools import count
from tempfile import TemporaryFile
from typing import Any

from perfsuite.host.watchdog import Watchdog
from perfsuite.measuring.launching.launch import loaded
from perfsuite.measuring.launching.loader import Loader
from perfsuite.verdict.following import (
    FEWEST_ANSWERS,
    FEWEST_CONTROLS,
    FEWEST_TOKENS,
    Following,
    TextLimits,
)
from perfsuite.worker.outputs import Outputs

_MOST_CALLS = 64  # beyond one for each input, however short the answers are


class ReferenceAnswers:
    """The answers to all inputs, and to more prompts if an interval needs them, in a file."""

    def __init__(self, loader: Loader) -> None:
        folder = loader.side.subject.host.shared(Watchdog).folder
        self._file = TemporaryFile("w+", dir=folder)  # noqa: SIM115
        answers = tokens = 0
        with loaded(loader) as launch, launch.awake():
            inputs = launch.facts["inputs"]
            for number in count():
                is_enough = answers >= FEWEST_ANSWERS and tokens >= FEWEST_TOKENS
                if number >= max(inputs, 0 if is_enough else _MOST_CALLS):
                    break
                text = launch.worker.ask(Outputs.text_to_follow, number)
                print(json.dumps(text), file=self._file)
                answers += len(text["answers"])
                tokens += sum(len(each["pieces"]) for each in text["answers"])

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self._file.seek(0)
        return enumerate(map(json.loads, self._file))

    def __del__(self) -> None:
        self._file.close()

    def followed_by(self, loader: Loader, limits: TextLimits) -> Following:
        """Add controls only while they can change the verdict, as each miss costs a prefill."""
        following = Following()
        with loaded(loader) as launch, launch.awake():
            for number, text in self:
                answers = launch.worker.ask(Outputs.follow, text, number, False)
                following.answers += answers
                following.names += [text["name"]] * len(answers)
            for number, text in () if following.past_limits(limits) else self:
                following.controls += launch.worker.ask(Outputs.follow, text, number, True)
                has_shown = len(following.controls) >= FEWEST_CONTROLS
                if number >= _MOST_CALLS or (has_shown and not following.like_the_control()):
                    break
        return following
