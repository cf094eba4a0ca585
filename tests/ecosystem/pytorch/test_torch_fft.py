"""torch.fft and torch.stft, with their gradients. PyTorch's own table of ops checks each function's values."""

import numpy as np
import pytest
import torch
from support.arrays import assert_same_bits
from support.devices import TORCH_DEVICES

import isobit as ib
import isobit.torch


def filtered(signal, weight):
    """A spectral layer over a spectrogram, and back. Its transforms run along both kinds of axis."""
    window = torch.hann_window(16, device=signal.device)
    frames = torch.stft(signal, 16, 5, window=window, return_complex=True)
    mixed = torch.fft.irfft(torch.fft.rfft(frames.abs(), dim=1) * weight, n=9, dim=1)
    return torch.fft.fft2(mixed * frames, norm="ortho").reshape(2, -1).real.square().sum()


def loss_and_gradients(function, device):
    rng = np.random.default_rng(0)
    signal = torch.tensor(rng.standard_normal((2, 50)), dtype=torch.float32, device=device, requires_grad=True)
    weight = torch.tensor(rng.standard_normal((5, 1)) + 1j, dtype=torch.complex64, device=device, requires_grad=True)
    loss = function(signal, weight)
    return [each.detach().cpu().resolve_conj() for each in (loss, *torch.autograd.grad(loss, (signal, weight)))]


@pytest.mark.parametrize("torch_device", TORCH_DEVICES)
def test_a_spectral_layer_has_one_result_in_the_mode_and_compiled(torch_device):
    usual = loss_and_gradients(filtered, "cpu")
    with ib.options(jit="never"), ib.torch.mode():
        expected = loss_and_gradients(filtered, "cpu")
        functions = [filtered, torch.compile(filtered, backend="isobit", fullgraph=True)]
        results = [loss_and_gradients(function, torch_device) for function in functions]
    torch.testing.assert_close(expected, usual, rtol=1e-4, atol=1e-3)
    for result in results:
        for actual, wanted in zip(result, expected, strict=True):
            assert_same_bits(actual, wanted)


def test_the_bits_are_those_of_isobits_own_functions():
    x = np.random.default_rng(1).standard_normal((6, 10))
    with ib.options(jit="never"), ib.torch.mode():
        spectrum = torch.fft.rfftn(torch.tensor(x))
        assert_same_bits(spectrum, ib.fft.rfftn(ib.asarray(x)))
        assert_same_bits(torch.fft.irfftn(spectrum), ib.fft.irfftn(ib.asarray(spectrum.numpy())))


@pytest.mark.parametrize("size", [0, 1, 6, 7])
def test_windows_and_frequencies_are_pytorchs(size):
    def everything():
        kinds = [getattr(torch, f"{name}_window") for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")]
        return [
            *(make(size, *periodic) for make in kinds for periodic in [(), (False,)]),
            torch.hamming_window(size, True, 0.6, dtype=torch.float64),
            torch.kaiser_window(size, False, 3.0),
            torch.fft.fftfreq(size + 1, 0.3),
            torch.fft.rfftfreq(size + 1),
        ]

    with ib.options(jit="never"), ib.torch.mode():
        own = everything()
    torch.testing.assert_close(own, everything())
