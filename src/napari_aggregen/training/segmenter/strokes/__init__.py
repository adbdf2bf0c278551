"""Fine-tunes a segmenter on brush strokes."""
