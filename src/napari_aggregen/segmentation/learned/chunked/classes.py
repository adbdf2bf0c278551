"""Converts stored scores to classes, block by block."""

from functools import partial
from pathlib import Path

import numpy as np

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.blocks import Box
from napari_aggregen.models.segmenter import DEPTH
from napari_aggregen.segmentation.classical.components import Mask, label_components
from napari_aggregen.segmentation.learned.block_grid import BlockGrid, get_box_shape
from napari_aggregen.segmentation.learned.chunked.components import (
    BlockComponents,
    add_shared_layer,
    join_components,
    label_block,
    remove_shared_layer,
)
from napari_aggregen.segmentation.learned.chunked.scoring import expand_box_to_volume
from napari_aggregen.segmentation.learned.chunked.store import BlockStore
from napari_aggregen.segmentation.learned.chunked.tasks import TaskRunner
from napari_aggregen.segmentation.learned.confidence import StoneEvidence
from napari_aggregen.segmentation.learned.labeling import (
    OUTSIDE_RULES,
    ComponentRule,
    select_classes,
)


def classify_blocks(
    terms: list[BlockStore], grid: BlockGrid, directory: Path, runner: TaskRunner
) -> tuple[BlockStore, BlockStore, StoneEvidence]:
    """Sum and delete the terms of the scores. Return the classes, depth scores and evidence."""
    classes = BlockStore(directory / "classes", grid, np.uint8)
    depth_scores = BlockStore(directory / "depth", grid, np.int8)
    classify = partial(_classify_block, terms, classes, depth_scores)
    evidence = sum(runner.map_tasks(classify, grid.list_boxes(), weight=3), StoneEvidence())
    for term in terms:
        term.delete_files()
    return classes, depth_scores, evidence


def _classify_block(
    terms: list[BlockStore], classes: BlockStore, depth_scores: BlockStore, box: Box
) -> StoneEvidence:
    scores = terms[0][expand_box_to_volume(box)]
    for term in terms[1:]:
        scores += term[box]
    scores = scores.reshape(-1, *get_box_shape(box))
    block = select_classes(scores)
    classes.write_block(box, block)
    depth_scores.write_block(box, scores[DEPTH])
    return StoneEvidence.from_scores(scores, block)


def correct_stored_outside(classes: BlockStore, spacing: Floats, runner: TaskRunner) -> BlockStore:
    """Return the result of `correct_outside`, and delete `classes`."""
    grid, boxes = classes.grid, classes.grid.list_boxes()
    for index, rule in enumerate(OUTSIDE_RULES):
        blocks = runner.map_tasks(partial(_find_components, classes, rule), boxes, weight=1)
        components = join_components(blocks, grid)
        is_selected = rule.select_components(components.sizes, components.touches_border, spacing)
        corrected = BlockStore(classes.directory.with_name(f"classes-{index}"), grid, np.uint8)
        selections = (is_selected[table] for table in components.lookup_tables)
        runner.map_tasks(
            partial(_apply_rule, classes, corrected, rule), boxes, selections, weight=1
        )
        classes.delete_files()
        classes = corrected
    return classes


def _find_components(classes: BlockStore, rule: ComponentRule, box: Box) -> BlockComponents:
    mask = rule.select_pixels(classes[add_shared_layer(box, classes.grid)])
    return label_block(mask, box, classes.grid)[1]


def _apply_rule(
    classes: BlockStore, corrected: BlockStore, rule: ComponentRule, box: Box, is_selected: Mask
) -> None:
    block = classes[add_shared_layer(box, classes.grid)]
    block[is_selected[label_components(rule.select_pixels(block))[0]]] = rule.new_class
    corrected.write_block(box, remove_shared_layer(block, box))
