"""The inputs of `sweep.py` in three sizes. They are procedural, so nothing was tuned on them."""

import pickle
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from common import create_tiled_labels
from scipy import ndimage

import napari_aggregen as ag

SIZES = {"small": 0.1, "usual": 1, "tenfold": 10}
CALIBRATION = {"spacing": 0.1, "unit": "mm"}


class Inputs:
    """The usual size is 440 stones in 1680² px, a 150 mm square, a 50 mm cube and 224² px."""

    def __init__(self, size, directory):
        self.scale, self.directory = SIZES[size], Path(directory)
        self.stone_count = round(440 * self.scale)

    @cached_property
    def labels(self):
        """A label image with one stone per tile."""
        return create_tiled_labels(self.stone_count, 80)

    @cached_property
    def grey(self):
        """The stones as a noisy scan."""
        noise = np.random.default_rng(0).normal(0, 8, self.labels.shape)
        return (110 + ndimage.gaussian_filter(50.0 * (self.labels > 0) + 2 * noise, 1)).astype("u1")

    @cached_property
    def table(self):
        """The descriptor table of `labels`."""
        return ag.measure(self.labels, **CALIBRATION)

    @cached_property
    def sections(self):
        """The per-slice table of a stack of four copies of `labels`."""
        return ag.measure(np.stack([self.labels] * 4), per_slice=True, **CALIBRATION)

    @cached_property
    def texture_region(self):
        """The index of the region that is textured or styled."""
        return np.s_[: round(224 * self.scale**0.5), : round(224 * self.scale**0.5)]

    def get_side_length(self, ndim):
        """Return the specimen's side in mm."""
        return round({2: 150, 3: 50}[ndim] * self.scale ** (1 / ndim))

    def pack(self, ndim, **options):
        """Pack the specimen to 60 % in 2D or 40 % in 3D. A small specimen gets finer stones."""
        stones, spacing, fraction = (self.table, 0.1, 0.6) if ndim == 2 else ("crushed", 0.5, 0.4)
        grading = ag.fuller(2, min(16, self.get_side_length(ndim) / 3))
        size = (self.get_side_length(ndim),) * ndim
        return ag.pack(stones, size, spacing, fraction, grading=grading, periodic=True, **options)

    @cached_property
    def pack_2d(self):
        """The 2D pack."""
        return self.pack(2)

    @cached_property
    def pack_3d(self):
        """The 3D pack."""
        return self.pack(3)

    @cached_property
    def shapes(self):
        """The generated stones."""
        return ag.generate(self.table)

    @property
    def study(self):
        """A study of four periodic cubes at 30 %."""
        side = self.get_side_length(3)
        pack = {"size": [side] * 3, "spacing": 0.5, "fraction": 0.3, "periodic": True}
        pack["grading"] = {"smallest": 2, "largest": min(16, side / 4)}
        return {"stones": "rounded gravel", "seeds": 2, "pack": pack, "vary": {"flatness": [1, 2]}}

    @cached_property
    def runs(self):
        """The table of a study of 500 runs, with random results."""
        levels = range(1, 6), range(round(20 * self.scale)), range(5)
        grid = pd.MultiIndex.from_product(levels, names=["size", "gap", "seed"]).to_frame(False)
        names = ["youngs_modulus", "diffusivity", *map(str, range(18))]
        values = np.random.default_rng(0).normal(1, 0.01, (len(names), len(grid)))
        results = dict(zip(names, values, strict=True))
        return grid.assign(status="ok", **results, note="", ndim=3, unit="mm")

    def save_all(self):
        """Create and pickle all inputs, and write the files that the read calls open."""
        for name in ("labels", "grey", "table", "sections", "shapes", "pack_2d", "pack_3d", "runs"):
            (self.directory / f"{name}.pickle").write_bytes(pickle.dumps(getattr(self, name)))
        ag.write_table(self.table, self.directory / "table.csv")
        ag.write_labels(self.labels, self.directory / "labels.tif")
        self.pack_2d.save(self.directory / "pack.tif")
        rows = np.linspace(1, 100, max(round(10 * self.scale), 2))
        np.savetxt(self.directory / "curve.csv", np.c_[rows, rows], delimiter=",")

    def load(self, *names):
        """Load the pickled inputs among `names`, and return self."""
        for path in self.directory.glob("*.pickle"):
            if path.stem in names:
                setattr(self, path.stem, pickle.loads(path.read_bytes()))
        return self
