"""Writes directory trees for the tests of image sources."""


def write_files(root, contents_by_path):
    for path, content in contents_by_path.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def write_placeholder_images(root, paths):
    """Write files that contain only their own path. Sources hash images, but do not decode them."""
    return write_files(root, {path: path.encode() for path in paths})
