"""Add an image to a turn's result, if a model's API would take it. For `view`, and for the results of outside tools."""

from cortex.report.views import binary
from cortex.result import Image
from cortex.session.handlers.context import Turn
from cortex_prompts import render

# The lowest limits among the model APIs: 5 MB for an image in base64, and 20 large images in a request.
MAX_IMAGE_BYTES = 3_750_000
MAX_IMAGES = 20
MAX_TURN_BYTES = 15_000_000


def attach(turn: Turn, name: str, kind: str, content: bytes) -> str:
    """Returns the image's line of text. Raises ValueError for one that cannot be sent."""
    if len(content) > MAX_IMAGE_BYTES:
        raise too_large(name, binary.size_text(len(content)))
    measured = turn.parsers.call("cortex.report.views.binary:measure", [kind, content], turn.raise_if_over)
    if measured is None:
        raise ValueError(render("view.image-damaged", name=name, kind=kind))
    width, height, replacement = measured
    if max(width, height) > binary.MAX_SIDE:
        raise too_large(name, f"{width}x{height}")
    if (image := Image(binary.MEDIA_TYPES[kind], replacement or content)) not in turn.images:
        if len(turn.images) >= MAX_IMAGES or sum(len(one.data) for one in (*turn.images, image)) > MAX_TURN_BYTES:
            limits = {"count": MAX_IMAGES, "size": binary.size_text(MAX_TURN_BYTES)}
            raise ValueError(render("view.too-many-images", name=name, **limits))
        turn.images.append(image)
    if replacement and kind == "GIF":
        turn.note(render("view.image-animated", name=name))
    return render("view.image", name=name, kind=kind, width=width, height=height, size=binary.size_text(len(content)))


def too_large(name: str, shape: str) -> ValueError:
    return ValueError(render("view.image-too-large", name=name, most=binary.size_text(MAX_IMAGE_BYTES), shape=shape))
