"""Speech and music as samples. The first third of the one recording calibrates, and the rest evaluates."""

from collections.abc import Callable, Iterator

import numpy as np

from accuracy_images import Sample, Samples, shuffled
from accuracy_store import Store
from real_inputs import Array, blocks, speech


def noisy_speech(store: Store, calibrating: bool) -> Array:
    recording = speech(store.data / "onnx")
    early, late = np.split(recording, [len(recording) // 3])
    sound = early if calibrating else late
    return np.asarray(sound + np.random.default_rng(int(calibrating)).normal(0, 0.01, len(sound)), np.float32)


def streamed(model: str, frames: Callable[[Array], Array], state_shape: tuple[int, ...], *rest: Array) -> Samples:
    """Each frame with the state that the float model reached before it."""

    def samples(store: Store, calibrating: bool) -> Iterator[Sample]:
        run, state = store.onnxruntime(store.data / f"onnx/{model}.onnx"), np.zeros(state_shape, np.float32)
        steps = []
        for frame in frames(noisy_speech(store, calibrating)):
            steps.append(Sample([frame.astype(np.float32), state, *rest]))
            state = run(steps[-1].inputs)[1]
        return iter(shuffled(steps))

    return samples


spectra = streamed("dtln_1", lambda sound: np.abs(np.fft.rfft(blocks(sound, 512, 128)))[:, None, None], (1, 2, 128, 2))
voice_chunks = streamed("silero_vad", lambda sound: blocks(sound, 576, 512)[:, None], (2, 1, 128), np.array(16000))


def music(store: Store, calibrating: bool) -> Iterator[Sample]:
    """Two seconds of plucked notes at a time, without end."""
    dice, times = np.random.default_rng(int(calibrating)), np.arange(43844, dtype=np.float32) / 22050
    harmonics = np.arange(1, 6, dtype=np.float32)[:, None]
    while True:
        sound = dice.normal(0, 0.002, len(times))
        for _ in range(dice.integers(3, 9)):
            age, hertz = (times - dice.uniform(0, 1.7)).clip(0), 440 * 2 ** (int(dice.integers(-24, 20)) / 12)
            tone = np.sin(2 * np.pi * hertz * harmonics * age) / harmonics ** dice.uniform(1, 2)
            sound += dice.uniform(0.05, 0.2) * np.exp(-dice.uniform(1, 5) * age) * tone.sum(axis=0)
        yield Sample([sound.astype(np.float32)[None, :, None]])
