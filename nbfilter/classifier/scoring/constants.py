"""Every tuned number of the default scorer and of its lessons, in one frozen value.

`make fit` writes fitted.json, which is the set that is shipped. To try another, make it with
`FITTED._replace`, and give it to `run_online`, or to `MemoryModel` and `decide`. An analysis
carries the set that made it, and its lesson goes by that.

Any other number in the scorer is a unit, or a policy that says what it rests on.
"""

import json
from importlib.resources import files
from typing import NamedTuple


class Constants(NamedTuple):
    # What one feature says
    plain_prior: float
    """Is added to both plain counts, so that a rare feature says little."""
    weighted_prior: float
    balance_power: float
    """How fully the plain counts allow for one label having more lessons."""
    common_discount: float
    """The share of its weighted term that a feature loses if every lesson had it."""

    # What a section says: the factors on its two terms, and the most that it counts for ham
    headers_plain: float
    headers_weighted: float
    headers_bound: float
    opening_plain: float
    opening_weighted: float
    opening_bound: float
    words_plain: float
    words_weighted: float
    words_bound: float
    markup_plain: float
    markup_weighted: float
    markup_bound: float
    damping: float
    """Is added to a section's length, so that a few features do not speak for a whole section."""
    route_worth: float
    """This and the next two are the worths that groups may name."""
    fragment_worth: float
    document_worth: float
    clear_opinion: float
    """The size at which an opinion is beyond doubt."""

    # The worst passage
    plain_share: float
    """Of a word's plain term, in what it says in a passage."""
    least_telling: float
    """A word that says less is passed over, and no word counts more than this for ham."""
    passage_length: float
    """In telling words. Passages of three times as many are looked at too."""
    passage_gain: float
    passage_power: float
    """A passage's sum is divided by its length to this power."""
    price_of_chances: float
    """A long text has more chances to hold a bad passage."""
    context_share: float
    """Of the opinions of the sender, headers and label, in that of a passage."""
    passage_threshold: float
    """The strength at which a passage without context begins to speak for spam."""

    # Calibration
    stretch: float
    """How much a score just above 0 is raised. This puts the default threshold where it pays."""

    # What a lesson adds to the weighted counts
    margin: float
    """The belief in the true label at which the model is still half surprised."""
    total_share: float
    """Of the whole score, in the belief that a section's lesson corrects."""
    own_share: float
    """Of the section's own opinion, in the same."""
    length_power: float
    """Each feature of a long section learns less."""
    passage_weight: float
    """The most that the worst passage's words get besides."""

    # The pull of a user's own reports on near copies
    rarity_power: float
    """How much more rare features count towards likeness."""
    pull_starts: float
    """A likeness."""
    pull_width: float
    """With so much more, the pull is full."""
    chance_share: float
    """The likeness that any message would have by chance, if all lessons were the user's."""
    sender_bonus: float
    """The next issue of a newsletter is no near copy, so a sender's lessons add to likeness."""


FITTED = Constants(**json.loads(files(__package__).joinpath("fitted.json").read_text()))
