"""A study's labels, in the terms and the notes of its diagnostics."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from ..data.coding import yes_or_no
from ..ledger import Ledger
from ..present.coefficients import TIMES
from ..present.labels import Wording
from ..present.notes import Notes, check_notes, ledger_notes
from ..present.report import Report, Setting, Vocabulary
from ..present.terms import TermWords
from ..tables.names import INTERACTION, LabelMap, Names

COLUMN = re.compile(r"(?P<factor>.*\))\[(?:T\.)?(?P<level>.*)\]")
ESS = (
    "ESS: effective sample size, the square of the sum of the weights divided by the sum of their "
    "squares."
)


class Speech(Wording):
    """The words of one table or plot: a call's labels, over those of the study."""

    def __init__(self, own: Vocabulary, labels: LabelMap | None) -> None:
        super().__init__(Report("", "", 0, setting=Setting(vocabulary=own)), labels)
        self.treatment, self.people = own.sources["strategy"], self.prose.nouns[1]
        self.terms = TermWords(self.names, self.prose.words.clock, in_table=True)

    def arm_label(self, level: Hashable) -> str | None:
        return self.names.level(self.treatment, level, is_arm=True)

    def arm(self, level: Hashable) -> str:
        """An arm that stands alone."""
        return self.arm_label(level) or f"{self.expression(self.treatment)} = {level}"

    def expression(self, text: Hashable) -> str:
        """A column or an expression. It stays as typed unless something in it has a label."""
        words = self.terms.expression(str(text))
        is_bare = words == TermWords(Names(None), self.terms.clock, True).expression(str(text))
        return self.names.name(text) or (str(text) if is_bare else words)

    def term(self, term: str) -> str:
        """The same for a term, or one of its columns or levels."""
        parts = INTERACTION.split(term)
        words = [self._factor(part) for part in parts]
        return self.names.name(term) or (term if words == parts else TIMES.join(words))

    def _factor(self, text: str) -> str:
        variable, _, level = text.removesuffix("]").partition("[")
        if yes_or_no(level) is not None and (own := self.names.level(variable, level)):
            return f"{self.names.variable(variable)}: {own}"
        if set(self.names.renamed.get(text, ())) == {0, 1}:  # so that a sign can be read
            return f"{self.names.variable(text)}: {self.names.level(text, 1)}"
        if (known := self.names.term(text)) != text:
            return known
        if not (column := COLUMN.fullmatch(text)):
            return self.expression(text) if text.endswith(")") else text
        factor, level = column["factor"], column["level"]
        if (words := self.expression(factor)) == factor:
            return text
        if self.terms.factor(factor).curve:
            return f"{words}: term {int(level) + 1}"
        return words if level == "True" else f"{words}: {level}"

    def footnotes(self, notes: Notes, keys: Iterable[str], ledger: Ledger) -> list[str]:
        """`keys` explain the table. `notes` is as in `Results.summary`."""
        check_notes(notes)
        shown = keys if notes and notes != "warnings" else ()
        told = [self.tell(text, paper=notes is not True) for text in shown]
        return [*told, *ledger_notes(ledger, self, notes)]
