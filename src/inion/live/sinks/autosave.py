"""Periodic saving of the adapted model, and resuming from it after a restart."""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import numpy as np

from inion.core.errors import InionError, ParameterError
from inion.estimators.decoder import Decoder, load
from inion.live.decoding import LiveDecoder

log = logging.getLogger("inion")

_SAVE_INTERVAL_SECONDS = 5.0


def resume_decoder(decoder: Decoder, path: Path) -> Decoder:
    """Return the decoder that an earlier run saved at `path`, or `decoder` if there is none."""
    if not path.exists() or not path.stat().st_size:
        return decoder
    saved = load(path)
    model, saved_model = decoder.model_, saved.model_
    is_same = (model.task, model.labels) == (saved_model.task, saved_model.labels)
    if not (is_same and np.array_equal(model.fingerprints, saved_model.fingerprints)):
        raise ParameterError(
            f"{path} holds another model than the one that this run starts from, and saving would "
            "overwrite it. Choose a new name, or pass that file as MODEL.",
            parameter="save",
        )
    log.info("Resuming from %s.", path)
    return saved


class Autosave:
    """Writes on a background thread, so that a slow disk does not delay predictions."""

    def __init__(self, live: LiveDecoder, path: Path, keep_trials: bool = False) -> None:
        self._live, self._path, self._keep_trials = live, path, keep_trials
        self._writer = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None
        self._saved_model, self._last_save_time = live.model, -math.inf

    def save_if_due(self) -> None:
        is_busy = self._pending_write is not None and not self._pending_write.done()
        if (
            self._live.model is self._saved_model
            or is_busy
            or monotonic() < self._last_save_time + _SAVE_INTERVAL_SECONDS
        ):
            return
        self._saved_model, self._last_save_time = self._live.model, monotonic()
        self._pending_write = self._writer.submit(self._try_save, self._live.decoder)

    def close(self) -> None:
        self._writer.shutdown()
        self._live.save(self._path, self._keep_trials)
        log.info("Saved %s.", self._path)

    def _try_save(self, decoder: Decoder) -> None:
        try:
            decoder.save(self._path, self._keep_trials)
        except InionError as error:  # decoding continues, and the next save retries
            log.warning("%s", error)
