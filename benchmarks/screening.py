"""Time screening and simulation on one core, and count the valid trials that screening rejects."""

import dataclasses
import time
from collections import Counter

import numpy as np

from simlab.recordings.recording import SAMPLES_PER_PERIOD, Recording
from simlab.recordings.screening import Screen
from simlab.recordings.simulation import simulated_regs

NULL_DAYS = 220
NO_DEFECTS = {"gaps": False, "faults": False}


def time_screening(name, recording, sample_count):
    values = recording.read(0, sample_count)
    screen = Screen.of(dataclasses.replace(recording, read=lambda start, stop: values[start:stop]))
    durations = []
    for _ in range(30):
        start_time = time.process_time()
        screen.read(0, sample_count)
        durations.append(time.process_time() - start_time)
    seconds = min(durations)
    print(f"{name}: {seconds / values.size * 1e9:.2f} ns a value, {seconds * 1e3:.2f} ms")


def time_simulation():
    recording = simulated_regs(days=365, devices=60, rng=0).recording
    start_time = time.process_time()
    for start in range(0, recording.samples, SAMPLES_PER_PERIOD):
        recording.read(start, start + SAMPLES_PER_PERIOD)
    print(f"Simulating a year of 60 devices: {time.process_time() - start_time:.1f} s", flush=True)


def count_rejections(name, days, **options):
    recording = simulated_regs(days=days, devices=60, rng=0, **options).recording
    screen, totals = Screen.of(recording), Counter()
    for start in range(0, recording.samples, SAMPLES_PER_PERIOD):
        for cause, counts in screen.read(start, start + SAMPLES_PER_PERIOD).tally.items():
            totals[cause] += counts.sum()
    causes = ("present", "implausible", "stuck", "faulty")
    print(f"{name}:", ", ".join(f"{totals[cause]:,} {cause}" for cause in causes), flush=True)


def main():
    for name, options in {"No gaps": NO_DEFECTS, "Gaps": {"faults": False}, "Faults": {}}.items():
        week = simulated_regs(days=7, devices=60, rng=1, **options).recording
        time_screening(name, week, SAMPLES_PER_PERIOD)
    hour = simulated_regs(days=1 / 24, devices=19, rng=0, **NO_DEFECTS).recording
    time_screening("An hour", hour, 3600)
    signal = np.random.default_rng(0).normal(size=(2**18 // 19, 19))
    channels = tuple(map(str, range(19)))
    eeg = Recording(lambda start, stop: signal[start:stop], channels, len(signal), 256)
    time_screening("EEG", eeg, len(signal))
    time_simulation()

    count_rejections("Fair", NULL_DAYS, faults=False)
    for scale in ("1s", "1min", "1h"):
        signals = [f"/,rho=0.5,scale={scale}"]
        count_rejections(f"Signal at {scale}", 2, faults=False, signals=signals)


if __name__ == "__main__":
    main()
