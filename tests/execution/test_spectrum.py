import math

import numpy as np
import pytest

from oxinb.execution.judging.metric import Metric

SPECTRUM, RATE = Metric.of("spectrum", None), 24000
TIME = np.arange(RATE) / RATE
NOISE = np.random.default_rng(0).normal(size=RATE)


def voice(seed=0, pitch=140):
    """Three syllables of a gliding tone, whose harmonics have the phases that the seed gives."""
    turns, phases = pitch * (TIME + 0.05 * TIME**2), np.random.default_rng(seed).uniform(0, 7, 20)
    harmonics = sum(np.sin(2 * np.pi * number * turns + phases[number]) / number for number in range(1, 20))
    return 0.2 * harmonics * np.sin(3 * np.pi * TIME) ** 2


def passes(wanted, got, name="y"):
    return SPECTRUM.passed(SPECTRUM.score(*({name: np.float32(side)} for side in (wanted, got))))


HARMLESS = {
    "equal": voice(),
    "other phases": voice(1),
    "inverted": -voice(),
    "2 ms late": np.roll(voice(), 48),
    "float16": voice().astype(np.float16),
    "faint noise": voice() + 3e-4 * NOISE,
}
FAULTS = {
    "noise": NOISE * voice().std(),
    "added noise": voice() + 0.1 * voice().std() * NOISE,
    "silence": 0 * TIME,
    "half": voice() / 2,
    "a tenth louder": voice() * 1.1,
    "dropped 30 ms": voice() * (np.abs(TIME - 0.5) > 0.015),
    "dropped end": voice() * (TIME < 0.85),
    "a click": voice() + (np.arange(RATE) == 8000) * 5,
    "a semitone higher": voice(pitch=148),
    "100 ms late": np.roll(voice(), 2400),
    "shorter": voice()[:-256],
    "NaN": np.where(TIME == 0.5, np.nan, voice()),
    "Inf": np.where(TIME == 0.5, np.inf, voice()),
}


@pytest.mark.parametrize("change", [*HARMLESS, *FAULTS])
def test_phase_is_ignored_and_faults_are_not(change):
    other = (HARMLESS | FAULTS)[change]
    assert passes(voice(), other) is (change in HARMLESS)
    assert passes(voice() / 1000, other / 1000) is (change in HARMLESS)


@pytest.mark.parametrize("layout", [lambda two: two, lambda two: two[None], lambda two: two.T[None]])
def test_each_channel_counts(layout):
    wanted = layout(np.stack([voice(), voice() / 100]))
    assert passes(wanted, layout(np.stack([voice(1), voice(2) / 100])))
    assert not passes(wanted, layout(np.stack([voice(), 0 * TIME])))


@pytest.mark.parametrize("at", [0, 3, 60, 300, RATE - 40, RATE - 17])
@pytest.mark.parametrize("sound", [voice(), 0.5 * np.sin(TIME * 2765)])
def test_a_click_counts_near_an_end(sound, at):
    clicked = sound.copy()
    clicked[at : at + 17] = 1
    assert not passes(sound, clicked)


@pytest.mark.parametrize("pitch", [100, 140, 220])
def test_a_sound_that_starts_abruptly_may_have_any_phase_but_no_gap(pitch):
    first, *others = (voice(seed, pitch)[3000:13000] for seed in range(8))
    assert all(passes(first, other) for other in others)
    assert not passes(first, first * (np.arange(first.size) > 400))


def test_a_short_stretch_counts_in_a_long_sound():
    long = np.tile(voice(), 30)
    assert not passes(long, np.concatenate([FAULTS["dropped 30 ms"], long[RATE:]]))


def test_the_frames_of_a_stream_are_sound_too():
    frame = voice()[4000:4256]
    assert passes(frame, -frame) and not passes(frame, frame / 2)


def test_silence_equals_only_silence():
    assert passes(0 * TIME, 0 * TIME) and not passes(0 * TIME, voice())


def test_other_outputs_are_judged_by_their_values():
    assert not passes(voice(), -voice(), "embedding") and passes(voice(), voice() * 1.01, "embedding")
    sound = {"audio": np.float32(voice())}
    assert SPECTRUM.score(sound | {"length": np.array([5])}, sound | {"length": np.array([6])}) == -math.inf
