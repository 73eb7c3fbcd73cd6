"""A model with an op that the ONNX exporter lacks."""

import torch


class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x @ x.mT).relu()


torch.onnx.export(Spectrum().eval(), (torch.randn(3, 3),), "spectrum.onnx")
