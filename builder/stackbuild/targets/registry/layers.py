"""The order in which an image's layers travel, and what their progress bars say."""

from stackbuild.model.image import Image, Layer

STREAMS = 4

_OURS = "stackbuild: "


def labelled_layers(image: Image) -> dict[Layer, str]:
    """Each layer once. The biggest come first, so that none is left to travel alone at the end."""
    try:
        steps = [step for step in image.config["history"] if not step.get("empty_layer")]
        makers = {x: str(step["created_by"]) for x, step in zip(image.layers, steps, strict=True)}
    except (KeyError, TypeError, AttributeError, ValueError):  # A history is optional.
        makers = {}
    labels = {}
    for layer in sorted(image.layers, key=lambda layer: -layer.size):
        maker = makers.get(layer, "")
        is_ours = maker.startswith(_OURS) and maker.isprintable()
        labels[layer] = maker.removeprefix(_OURS) if is_ours else layer.digest[:19]
    return labels
