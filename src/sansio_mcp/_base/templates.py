"""Matches URIs against RFC 6570 templates, in time linear in the URI's length."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

from .positions import Positions
from .uris import fold_case, spellings, tidy

_VARIABLE = re.compile(r"((?:\w|%[0-9A-Fa-f]{2})(?:\.?(?:\w|%[0-9A-Fa-f]{2}))*)(?:(\*)|:([1-9]\d{0,3}))?", re.A)
_CHARACTER = re.compile(r"%..(?:%[89ABab].)*|.")  # Escapes of UTF-8 continuation bytes belong to the one before.
_STAND_IN = "~0expression0~"  # Survives normalisation, which needs to see the template as one URI.

# operator: (what comes first, what separates, what a value cannot hold). After appendix A.
_OPERATORS = {
    "": ("", ",", "/?#"),
    "+": ("", ",", ""),
    "#": ("#", ",", ""),
    ".": (".", ".", "/?#"),
    "/": ("/", "/", "/?#"),
    ";": (";", ";", "/?#"),
    "?": ("?", "&", "#"),
    "&": ("&", "&", "#"),
}
_NAMED = (";", "?", "&")


class _Variable(NamedTuple):
    name: str
    explode: bool
    longest: int | None


class _Slot(NamedTuple):
    """A stretch of the URI: one of `leads`, then characters that are not `stops`.

    With a lead it is optional. It holds one variable, or `name=value` pairs in any order.
    """

    leads: str
    separator: str
    stops: str
    variables: tuple[_Variable, ...]
    named: bool


class Template:
    """A parsed template. ValueError says what is wrong with a malformed one."""

    def __init__(self, text: str) -> None:
        pieces = re.split(r"\{([+#./;?&]?)([^{}]*)\}", text)
        literals, operators, lists = pieces[::3], pieces[1::3], pieces[2::3]
        if any(brace in literal for literal in literals for brace in "{}"):
            raise ValueError("its braces do not pair up")
        leads = [_OPERATORS[operator][0] for operator in operators] + [""]
        whole = _STAND_IN.join(literal + lead for literal, lead in zip(literals, leads, strict=True))
        whole = tidy(whole)
        # After a {+variable} that starts in the host, there is no telling where the host ends.
        expressions_in_host = re.split("(?<![:/])/|(?<=//)/|[?#]", whole)[0].count(_STAND_IN)
        self._folds_past_prefix = "+" not in operators[:expressions_in_host]
        literals = (fold_case(whole) if self._folds_past_prefix else whole).split(_STAND_IN)
        if len(literals) != len(leads):
            raise ValueError("a '..' segment cancels one of its expressions")
        literals = [literal.removesuffix(lead) for literal, lead in zip(literals, leads, strict=True)]
        self._prefix = fold_case(whole)[: len(literals[0])]
        self.has_port = bool(re.match("[^/?#]*//[^/?#]*:", _STAND_IN.join(pieces[::3])))
        self._parts: list[str | _Slot] = []
        self.names: list[str] = []
        for index, operator in enumerate(operators):
            variables = tuple(map(_parse_variable, lists[index].split(",")))
            self.names += [each.name for each in variables]
            # A value cannot hold the mark that starts a later expression, or that ends its part of the query.
            marks = set("".join(leads[index + 1 :])) & set("?#&;")
            if operator == "" and "?" in "".join(literals[: index + 1] + leads[:index]):
                marks.add("&")
            self._add_expression(operator, variables, "".join(marks))
            if literals[index + 1]:
                self._parts.append(literals[index + 1])

    def _add_expression(self, operator: str, variables: tuple[_Variable, ...], marks: str) -> None:
        lead, separator, stops = _OPERATORS[operator]
        if operator in _NAMED:
            last = self._parts[-1] if self._parts else None
            if isinstance(last, _Slot) and last.named and last.separator == separator:  # As in {?a}{&b}.
                self._parts[-1] = last._replace(leads=last.leads + lead, variables=last.variables + variables)
            else:
                self._parts.append(_Slot(lead, separator, stops, variables, True))
            return
        stops += marks
        for variable in variables:
            if variable.explode:
                own_stops = stops.replace(separator, "")
            else:
                own_stops = stops + separator if len(variables) > 1 else stops
            self._parts.append(_Slot(lead, separator, own_stops, (variable,), False))
            lead = separator

    def match(self, tidy_uri: str) -> dict[str, Any] | None:
        """The decoded variables, or None. An exploded variable is a list; an absent one is left out."""
        as_given, folded = _positions_in(tidy_uri)
        if not folded.text.startswith(self._prefix):
            return None
        try:
            stretches = self._divide(folded if self._folds_past_prefix else as_given)
            return _agree([each for slot, begin, end in stretches for each in _read(slot, tidy_uri[begin:end])])
        except ValueError:
            return None

    def _divide(self, uri: Positions) -> list[tuple[_Slot, int, int]]:
        """Where each slot's text lies. One pass backwards finds what can match, so none backtracks."""
        # possible[i]: the positions from which parts i and on match the rest. present[i]: and part i is not left out.
        possible, present = [uri.END], [uri.END]
        for part in reversed(self._parts):
            starts = _starts(part, uri, possible[0])
            present.insert(0, starts)
            possible.insert(0, starts | possible[0] if isinstance(part, _Slot) and part.leads else starts)
        stretches, position = [], len(self._prefix)
        if not possible[0] & uri.at(position):
            raise ValueError("no match")
        for index, part in enumerate(self._parts):
            if isinstance(part, str):
                position += len(part)
            elif present[index] & uri.at(position):
                begin = position + bool(part.leads)
                ends = possible[index + 1] & uri.outside_escapes & uri.span(position + 1, _reach(part, uri.text, begin))
                # As long as it can be while leaving the next part something: {name}{.suffix}.
                position = uri.last(ends & present[index + 1] or ends)
                stretches.append((part, begin, position))
        return stretches


def first_match(templates: Sequence[Template], uri: str) -> tuple[int, dict[str, Any]] | None:
    """The index of the template that a URI belongs to, and its variables. A match of the tidy form comes first."""
    for spelling, has_default_port in spellings(uri):
        for index, template in enumerate(templates):
            if (template.has_port or not has_default_port) and (variables := template.match(spelling)) is not None:
                return index, variables
    return None


@lru_cache(maxsize=4)
def _positions_in(tidy_uri: str) -> tuple[Positions, Positions]:
    """The URI is read once for all the templates."""
    as_given, folded = Positions(tidy_uri), fold_case(tidy_uri)
    return as_given, as_given if folded == tidy_uri else Positions(folded)


def _parse_variable(text: str) -> _Variable:
    if not (found := _VARIABLE.fullmatch(text)):
        raise ValueError(f"{text!r} is no variable name")
    return _Variable(found[1], bool(found[2]), int(found[3]) if found[3] else None)


def _starts(part: str | _Slot, uri: Positions, rest_matches: int) -> int:
    """The positions at which this part can start, and be followed by the rest."""
    if isinstance(part, str):
        for character in reversed(part):
            rest_matches = rest_matches and uri.back_over(character, rest_matches)
        return rest_matches
    ends = rest_matches & uri.outside_escapes
    values = uri.back_until(part.stops, ends)
    return uri.back_over(part.leads, values | ends) if part.leads else values


def _reach(slot: _Slot, text: str, begin: int) -> int:
    """The furthest that a slot's text can go."""
    reach = min((at for stop in slot.stops if (at := text.find(stop, begin)) >= 0), default=len(text))
    if not slot.named and (longest := slot.variables[0].longest):
        return begin + sum(len(each[0]) for each in islice(_CHARACTER.finditer(text, begin, reach), longest))
    return reach


def _decode(text: str) -> str:
    return unquote(text, errors="strict")


@lru_cache(maxsize=4)
def _pairs(text: str, separator: str) -> dict[str, tuple[str, ...]]:
    """Remembered, because many templates may try the same long query."""
    pairs: dict[str, list[str]] = {}
    for pair in filter(None, text.split(separator)):
        name, _, value = pair.partition("=")
        pairs.setdefault(_decode(name), []).append(_decode(value))
    return {name: tuple(values) for name, values in pairs.items()}


def _read(slot: _Slot, text: str) -> list[tuple[_Variable, Any]]:
    if not slot.named:
        (variable,) = slot.variables
        return [(variable, list(map(_decode, text.split(slot.separator))) if variable.explode else _decode(text))]
    pairs = dict(_pairs(text, slot.separator))
    found: list[tuple[_Variable, Any]] = []
    for variable in slot.variables:
        if values := pairs.pop(_decode(variable.name), None):
            found.append((variable, list(values) if variable.explode else _only(values)))
    if pairs:  # Only an exploded variable that held a mapping expands to names that the template lacks.
        unused = [each for each in slot.variables if each.explode and each not in dict(found)]
        found.append((_only(unused), {name: _only(values) for name, values in pairs.items()}))
    return found


def _only(values: Sequence[Any]) -> Any:
    (value,) = values
    return value


def _agree(found: list[tuple[_Variable, Any]]) -> dict[str, Any]:
    """A variable may stand twice, as in {term:1}/{term}, if one value explains both places."""
    values = {variable.name: value for variable, value in sorted(found, key=lambda each: len(each[1]))}
    for variable, value in found:
        whole = values[variable.name]
        if value != (whole[: variable.longest] if isinstance(whole, str) else whole):
            raise ValueError("no one value fits")
    return values
