"""Works out what part of its card a MIG slice is. The same profile name is a different part of different cards."""

import re
from dataclasses import dataclass
from fractions import Fraction

_PROFILE = re.compile(r"(?:^|[^a-z0-9])(?:([1-7])c\.)?(([1-7])g\.\d+gb)")


@dataclass(frozen=True)
class Card:
    names: str  # A regular expression.
    units: int  # A profile's first number says how many of these compute units it has.
    profiles: str


# From NVIDIA's MIG user guide and GPU Operator. Of the cards that share a profile, the likeliest comes first.
CARDS = (
    Card(r"rtx[ _-]?(?:pro[ _-]?)?6000", 4, "1g.24gb 2g.48gb 4g.96gb"),
    Card(r"rtx[ _-]?(?:pro[ _-]?)?(?:5000|4500)", 2, "1g.24gb 2g.48gb"),
    Card("a30", 4, "1g.6gb 2g.12gb 4g.24gb"),
    Card("a[18]00", 7, "1g.5gb 1g.10gb 1g.20gb 2g.10gb 2g.20gb 3g.20gb 3g.40gb 4g.20gb 4g.40gb 7g.40gb 7g.80gb"),
    Card("h[18]00|h20", 7, "1g.12gb 1g.24gb 2g.24gb 3g.47gb 3g.48gb 4g.47gb 4g.48gb 7g.94gb 7g.96gb"),
    Card("g?h200", 7, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb"),
    Card("g?b[23]00", 7, "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb"),
)


def possible_shares(gpu_type: str, title: str = "") -> list[Fraction]:
    """Return the parts of a card that a GPU type can be, the likeliest first. One alone means that it is known.

    The list is empty for a slice that nothing here accounts for.
    """
    profile = _PROFILE.search(gpu_type.lower())
    if profile is None:
        return [] if re.search(r"(?<![a-z])(mig|slice|shared)(?![a-z])", gpu_type.lower()) else [Fraction(1)]
    words, units = f"{gpu_type} {title}".lower(), int(profile[1] or profile[3])
    named = [card for card in CARDS if re.search(rf"(?<![a-z0-9])(?:{card.names})(?!\d)", words)]
    cards = named or [card for card in CARDS if profile[2] in card.profiles.split()]
    return list(dict.fromkeys(Fraction(units, card.units) for card in cards if units <= card.units))


def estimated_share(gpu_type: str, title: str = "") -> Fraction:
    """Return what a slice counts for until an admin gives its share. Most cards are cut into sevenths."""
    profile = _PROFILE.search(gpu_type.lower())
    fallback = Fraction(int(profile[1] or profile[3]), 7) if profile else Fraction(1)
    return next(iter(possible_shares(gpu_type, title)), fallback)
