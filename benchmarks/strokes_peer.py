"""Segment with Convpaint, for `strokes.py`, in an environment that has napari-convpaint and timm.

Usage: strokes_peer.py CASE.npz ... Each file has `image` and `annotations`, and gains `stones`.
"""

import sys

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from napari_convpaint import ConvpaintModel
from safetensors.torch import load_file
from torchvision.models import vgg16


def load_vgg16(_name):
    """Return torchvision's VGG16 from timm's copy of the same weights. Only `features` is used."""
    weights = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    with torch.device("meta"):
        model = vgg16()
    model.classifier = torch.nn.Identity()
    model.load_state_dict(
        {name: weight for name, weight in weights.items() if name.startswith("features.")},
        assign=True,
    )
    return model.eval()


if __name__ == "__main__":
    ConvpaintModel.get_fe_models_types()["vgg16"].create_model = staticmethod(load_vgg16)
    model = ConvpaintModel()
    for path in sys.argv[1:]:
        case = dict(np.load(path))
        model.reset_training()
        model.train(case["image"], case["annotations"])
        np.savez(path, **case, stones=model.segment(case["image"]) == 1)
