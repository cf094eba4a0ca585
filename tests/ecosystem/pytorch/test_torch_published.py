"""Models with their published weights, which are downloaded from huggingface.co."""

import shutil
import subprocess

import pytest
import torch
import transformers
from scipy import signal
from scipy.io import wavfile

from isobit.torch import mode

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("afresh")]


def chessboard():
    """Its squares are tinted, and seen at a slant."""
    y, x = torch.meshgrid(*[torch.linspace(0, 1, 224)] * 2, indexing="ij")
    squares = (((8 * x + y).floor() + (8 * y - x).floor()) % 2) * 4 - 2
    return torch.stack([squares, squares * (1 - x / 3), squares * (1 - y / 2)])[None]


def test_resnet_18_has_pytorchs_top_five(torch_device):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    image = chessboard()
    with torch.no_grad():
        expected = model(image).logits
        with mode():
            logits = model.to(torch_device)(image.to(torch_device)).logits.cpu()
    assert logits.topk(5).indices.tolist() == expected.topk(5).indices.tolist()
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_whisper_tiny_has_pytorchs_transcript(torch_device, tmp_path):
    speech = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", speech, "The weather is very nice today."], check=True)
    rate, samples = wavfile.read(speech)
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    audio = signal.resample_poly(samples / 2**15, 16_000, rate)
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    expected = model.generate(features, language="en")
    with mode():
        tokens = model.to(torch_device).generate(features.to(torch_device), language="en")
    assert tokens.tolist() == expected.tolist()
    assert "very nice today" in processor.decode(tokens[0])
