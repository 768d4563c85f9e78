"""DFT, STFT, windows and the mel filter bank, against NumPy and onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

from support import NEWEST_OPSET, Graph, assert_close, f32, i64, node, normal, relative_error


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-7), (np.float64, 1e-14)])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_of_every_kind_of_length(rng, dtype, bound, inverse):
    lengths = [*range(1, 41), 128, 169, 400, 509, 2 * 3 * 5 * 7 * 11, 4096, 17 * 19 * 4]
    signals = [normal(rng, 11, length, 2, dtype=dtype) for length in lengths]
    g = Graph()
    spectra = g.case(*(g.DFT(g.input(x), inverse=inverse) for x in signals)).run()
    transform = np.fft.ifft if inverse else np.fft.fft
    for x, got in zip(signals, spectra, strict=True):
        assert got.dtype == dtype
        assert relative_error(got, as_parts(transform(as_complex(x)))) < bound


def test_dft_of_a_large_prime_is_fast_and_accurate(rng):
    x = normal(rng, 262147, 1, dtype=np.float64)  # 7e10 terms, if summed one by one
    (got,) = node("DFT", x).run()
    assert relative_error(got, as_parts(np.fft.fft(as_complex(x)))) < 1e-14


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
def test_dft_along_an_axis_padded_or_cut(rng, axis):
    real, complex_ = normal(rng, 6, 9, 10, 1), normal(rng, 6, 9, 10, 2)
    forms = [
        (real, np.fft.fft, {}),
        (real, np.fft.ifft, {"inverse": 1}),
        (real, np.fft.rfft, {"onesided": 1}),
        (complex_, np.fft.fft, {}),
        (complex_, np.fft.irfft, {"onesided": 1, "inverse": 1}),
    ]
    g, outputs, want = Graph(), [], []
    for x, transform, attributes in forms:
        for length in [None, 1, 4, 5, 23, 32]:
            outputs.append(g.DFT(g.input(x), length, axis, **attributes))
            want.append(f32(as_parts(transform(as_complex(x), length, axis % 4))))
    assert_close(g.case(*outputs, infer=False).run(), want)


def test_dft_of_halves_and_of_nothing(rng):
    x = normal(rng, 3, 12, 1, dtype=np.float16)
    assert_close(node("DFT", x).run(), [as_parts(np.fft.fft(as_complex(x))).astype(np.float16)])
    assert node("DFT", normal(rng, 0, 8, 1)).run()[0].shape == (0, 8, 2)
    assert_close(node("DFT", normal(rng, 2, 0, 1), i64(3)).run(), [np.zeros((2, 3, 2), "f")])


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
@pytest.mark.parametrize(("length", "step"), [(400, 160), (37, 50), (3001, 1)])
@pytest.mark.parametrize("given", ["window", "length", "both"])
def test_stft(rng, parts, onesided, length, step, given):
    x = normal(rng, 3, 3001, parts)
    window = None if given == "length" else normal(rng, length)
    frame_length = None if given == "window" else np.int32(length)
    (got,) = node("STFT", x, np.int32(step), window, frame_length, onesided=onesided).run()
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    transform = np.fft.rfft if onesided else np.fft.fft
    want = transform(frames if window is None else frames * window)
    assert relative_error(got, as_parts(want)) < 1e-7


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(name, periodic):
    g = Graph()
    sizes = [i64(2), i64(7), np.int32(400)]
    windows = [g.op(f"{name}Window", g.input(size), periodic=periodic) for size in sizes]
    g.case(*windows).check(atol=1e-6)


def test_hamming_window_has_the_usual_coefficients_by_default():
    g = Graph(NEWEST_OPSET)
    size = g.input(i64(33))
    windows = (
        g.HammingWindow(size, periodic=0, **how) for how in ({}, {"alpha": 0.5, "beta": 0.5})
    )
    assert_close(g.case(*windows).run(), [f32(np.hamming(33)), f32(np.hanning(33))], atol=1e-7)


def test_windows_of_other_types_and_of_one_sample():
    double = node("BlackmanWindow", i64(33), periodic=0, output_datatype=TensorProto.DOUBLE)
    assert_close(double.run(), [np.blackman(33)])
    half = node("HannWindow", i64(33), periodic=0, output_datatype=TensorProto.FLOAT16)
    assert_close(half.run(), [np.hanning(33).astype(np.float16)])
    assert_close(node("HannWindow", i64(1), periodic=0).run(), [f32(np.hanning(1))])
    assert_close(node("HannWindow", i64(0)).run(), [f32([])])


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16000, 0, 8000), (40, 1024, 44100, 125, 7600), (64, 33, 8000, 20, 3000)],
)
def test_mel_weight_matrix(bands, length, rate, low, high):
    node("MelWeightMatrix", i64(bands), i64(length), i64(rate), f32(low), f32(high)).check()


REAL, COMPLEX = np.ones((2, 8, 1), "f"), np.ones((2, 8, 2), "f")
MEL = (i64(8), i64(64), i64(8000))
BAD = {
    "axis of 1 (real) or 2": node("DFT", np.ones((2, 8, 3), "f")),
    "needs a real signal": node("DFT", COMPLEX, onesided=1),
    "dft_length must be at least 1": node("DFT", REAL, i64(0)),
    "dft_length must be one number": node("DFT", REAL, i64([4, 4])),
    "cannot be transformed": node("DFT", REAL, None, i64(-1)),
    "too short": node("DFT", COMPLEX[:, :1], onesided=1, inverse=1),
    "[batch, samples, 1 or 2]": node("STFT", REAL[0, 0], i64(1), None, i64(4)),
    "frame_step must be at least 1": node("STFT", REAL, i64(0), None, i64(4)),
    "the signal's 8 samples, but has 9": node("STFT", REAL, i64(1), None, i64(9)),
    "the window has 3 samples": node("STFT", REAL, i64(1), f32([1, 1, 1]), i64(4)),
    "size must be at least 0": node("HannWindow", i64(-1)),
    "edges must rise": node("MelWeightMatrix", *MEL, f32(np.nan), f32(100)),
    "above half the sample rate": node("MelWeightMatrix", *MEL, f32(0), f32(1e30)),
    "sample_rate must be": node("MelWeightMatrix", *MEL[:2], i64(0), f32(0), f32(100)),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input(words):
    BAD[words].fails(words)
