"""`LiveSelector`: a `LiveDecoder` that also takes P300 flashes, and returns selections."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inion.estimators.decoder import Decoder
from inion.io.contents import ChannelInfo
from inion.live.decoding import LiveDecoder
from inion.pipeline.command_prior import CommandPrior
from inion.pipeline.policies.selection import DEFAULT_SELECTION_THRESHOLD, SelectionPolicy
from inion.pipeline.prediction import Flash, Prediction


class LiveSelector(LiveDecoder):
    """Selects symbols from a stream. For any chunking, they are those of `Decoder.select`.

    `push`, `flush` and `flash` return a selection as soon as a symbol is probable enough. Plain
    markers are still decoded one by one.

    Parameters
    ----------
    model, sfreq, ch_names, **options
        As for `LiveDecoder`.
    threshold, symbols, prior
        As for `Decoder.select`.

    Attributes
    ----------
    nobody_odds : float
        The prior odds of the idle state, at a selection's first flash. Raise it if the user may
        be resting.

    Examples
    --------
    >>> live = inion.LiveSelector("p300.inion", 250, ["Cz", "Pz", "Oz"])
    >>> selections = live.flash("A B C", selection=1) + live.push(chunk)
    """

    def __init__(
        self,
        model: Decoder | str | Path,
        sfreq: float | None = None,
        ch_names: Sequence[str | ChannelInfo] | None = None,
        *,
        threshold: float = DEFAULT_SELECTION_THRESHOLD,
        symbols: Sequence[Any] | None = None,
        prior: CommandPrior | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, sfreq, ch_names, **options)
        self.nobody_odds = self.model.policy.selection.idle_prior_odds
        self._policy_options = threshold, symbols, prior
        self._policy: SelectionPolicy | None = None  # plain markers need no target class

    def flash(
        self,
        symbols: str | Sequence[Any],
        selection: int,
        time: float | None = None,
        fault: str = "",
    ) -> list[Prediction]:
        """Add a flash. A new `selection` number ends the previous selection.

        Parameters
        ----------
        symbols : sequence, or str separated by spaces
        selection : int
        time, fault
            As for `mark`.

        Returns
        -------
        list of Prediction
        """
        names = symbols.split() if isinstance(symbols, str) else map(str, symbols)
        flash = Flash(selection, tuple(names))
        policy = self._policy = self._policy or SelectionPolicy(self.model, *self._policy_options)
        policy.idle_odds = self.nobody_odds
        policy.check_flash(flash)
        if self.runner.every:
            return []
        time = self._resolve_marker_time(" ".join(flash.symbols), time)
        self.runner.policy = policy
        predictions = self.finish() if policy.is_new_selection(flash) else []
        policy.register_flash(flash)
        return predictions + self._add_marker("", time, fault, flash)

    def finish(self) -> list[Prediction]:
        """Declare that the current selection has no more flashes.

        Returns
        -------
        list of Prediction
            The selection, unless it was returned already or its last flashes still await samples.
        """
        return self.runner.flush_policy()
