"""Real records in the forms that several suites need. Each run draws them afresh."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from benchmarks.timing import read
from inference.signal.recording import Channel, Recording

RATE_HZ = 500

# The limb leads that the copies of PTB-XL and Chapman leave out, as multiples of I and II.
_DERIVED = {"III": (-1, 1), "aVR": (-0.5, -0.5), "aVL": (1, -0.5), "aVF": (-0.5, 1)}


def draw(folder: Path, count: int) -> list[Path]:
    """Return the headers of some records at random, so that nothing can be tuned to them."""
    return random.sample(sorted(folder.rglob("*.hea")), count)


def twelve_leads(data: Path, count: int) -> list[Recording]:
    """Return ECGs of 10 s in real millivolts, without which no diagnosis would be made."""
    return [as_from_a_cart(read(header)) for header in draw(data / "chapman", count)]


def repeated(recording: Recording, times: int) -> Recording:
    channels = (*recording.channels, *recording.pulses)
    return Recording.of(replace(each, samples=np.tile(each.samples, times)) for each in channels)


def as_from_a_cart(recording: Recording) -> Recording:
    factor = round(RATE_HZ / recording.channels[0].sampling_rate_hz)
    leads = {
        lead.name: resample_poly(np.nan_to_num(lead.samples), factor, 1)
        for lead in recording.channels
    }
    leads |= {name: a * leads["I"] + b * leads["II"] for name, (a, b) in _DERIVED.items()}
    return Recording.of(Channel(name, samples, RATE_HZ) for name, samples in leads.items())
