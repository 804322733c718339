"""Sets of positions in a URI, as the bits of an integer, so that one operation moves all of them.

Trying a template then takes a few operations on integers, and no loop over the URI's characters.
"""


class Positions:
    """The lowest bit is the end of the text, and each higher bit is one character further back."""

    END = 1

    def __init__(self, text: str) -> None:
        self.text = text
        self._before: dict[str, int] = {}
        self._characters = self.span(0, len(text) - 1)
        percents = self._before_any("%")
        self.outside_escapes = ~(percents >> 1 | percents >> 2)

    def at(self, position: int) -> int:
        return 1 << len(self.text) - position

    def span(self, first: int, last: int) -> int:
        return (self.at(first - 1) - 1) & ~(self.at(last) - 1)

    def last(self, positions: int) -> int:
        """ValueError if there is none."""
        if not positions:
            raise ValueError("no position")
        return len(self.text) + 1 - (positions & -positions).bit_length()

    def back_over(self, characters: str, positions: int) -> int:
        """Where one step back leads, if it is over one of these characters."""
        return positions << 1 & self._before_any(characters)

    def back_until(self, stops: str, positions: int) -> int:
        """Where one or more steps back lead, over anything but these characters."""
        allowed = self._characters & ~self._before_any(stops)
        first_steps = positions << 1 & allowed
        # Adding a bit to a run of ones carries it to the end of the run, and flips each bit on the way.
        return ((first_steps + allowed) ^ allowed | first_steps) & allowed

    def _before_any(self, characters: str) -> int:
        if characters not in self._before:
            digits = bytearray(b"0" * 256)
            for code in characters.encode():
                digits[code] = ord("1")
            self._before[characters] = int(self.text.encode().translate(digits) + b"0", 2)
        return self._before[characters]
