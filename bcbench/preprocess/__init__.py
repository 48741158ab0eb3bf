"""Image preprocessing: resizing, stain normalisation, tiling and augmentation."""
