from ._core.exceptions import (
    ConvergenceError,
    DeviceFallbackWarning,
    FusedStonesWarning,
    IncompleteProjectWarning,
    LongRunError,
    LostPixelsWarning,
    NearestShapeWarning,
    OrientedStonesWarning,
    TargetNotMetWarning,
    UncertainSegmentationWarning,
)
from ._core.grid import Grid
from ._core.scan import Scan
from .comparison.api import compare_structures
from .comparison.result import Comparison
from .compilation import compile_kernels
from .descriptors.api import measure
from .descriptors.indices.api import measure_shape_indices
from .descriptors.population import depth_profile, grading_curve
from .generation.api import generate
from .generation.edit import edit
from .generation.sample import sample
from .generation.shapes import PaintResult, Shapes
from .homogenization.api import homogenize_diffusion, homogenize_elasticity, stiffness
from .homogenization.bounds import Bounds
from .homogenization.fields import Fields
from .homogenization.results import Diffusion, Elasticity, Stiffness
from .io.images import read_image, write_labels
from .io.sieve_tables import read_grading
from .io.tables import read_table, write_table
from .io.tiff import read_mesostructure
from .mesostructure.api import pack
from .mesostructure.grading import Grading, fuller
from .mesostructure.meshing.api import create_mesh
from .mesostructure.meshing.mesh import Mesh
from .mesostructure.phases import Phase
from .mesostructure.report import Report
from .mesostructure.sieve_table import sieve_table
from .mesostructure.structure import Mesostructure
from .mesostructure.summary import summarize_specimen
from .models.base import Model, TrainingReport
from .models.loading import load_model
from .parameter_study.analysis import ParameterStudy, analyze_parameter_study
from .parameter_study.api import run_parameter_study
from .plugin.project.api import load_project, save_project
from .plugin.project.loading import Project
from .segmentation.api import separate
from .segmentation.learned.api import segment_scan
from .segmentation.learned.chunked.result import LazySegmentation
from .stereology.api import unfold_sections
from .stereology.result import Unfolding
from .study.api import scale_study
from .study.result import Study
from .texture.api import texturize
from .texture.generalized import GeneralizedConv2d
from .texture.optimizers import Status
from .texture.pairs import write_pairs
from .texture.style_transfer import stylize
from .training.api import train
from .training.loop import TrainingStatus
from .training.segmenter.api import train_segmenter

__all__ = [
    "Bounds",
    "Comparison",
    "ConvergenceError",
    "DeviceFallbackWarning",
    "Diffusion",
    "Elasticity",
    "Fields",
    "FusedStonesWarning",
    "GeneralizedConv2d",
    "Grading",
    "Grid",
    "IncompleteProjectWarning",
    "LazySegmentation",
    "LongRunError",
    "LostPixelsWarning",
    "Mesh",
    "Mesostructure",
    "Model",
    "NearestShapeWarning",
    "OrientedStonesWarning",
    "PaintResult",
    "ParameterStudy",
    "Phase",
    "Project",
    "Report",
    "Scan",
    "Shapes",
    "Status",
    "Stiffness",
    "Study",
    "TargetNotMetWarning",
    "TrainingReport",
    "TrainingStatus",
    "UncertainSegmentationWarning",
    "Unfolding",
    "analyze_parameter_study",
    "compare_structures",
    "compile_kernels",
    "create_mesh",
    "depth_profile",
    "edit",
    "fuller",
    "generate",
    "grading_curve",
    "homogenize_diffusion",
    "homogenize_elasticity",
    "load_model",
    "load_project",
    "measure",
    "measure_shape_indices",
    "pack",
    "read_grading",
    "read_image",
    "read_mesostructure",
    "read_table",
    "run_parameter_study",
    "sample",
    "save_project",
    "scale_study",
    "segment_scan",
    "separate",
    "sieve_table",
    "stiffness",
    "stylize",
    "summarize_specimen",
    "texturize",
    "train",
    "train_segmenter",
    "unfold_sections",
    "write_labels",
    "write_pairs",
    "write_table",
]
