"""Orders an image's layers for transfer, and labels their progress bars."""

from stackbuild.model.image import Image, Layer

STREAMS = 4

_HISTORY_PREFIX = "stackbuild: "


def labelled_layers(image: Image) -> dict[Layer, str]:
    """Returns each layer's label, largest first, so that no large one is left until last."""
    try:
        steps = [step for step in image.config["history"] if not step.get("empty_layer")]
        commands = {x: str(step["created_by"]) for x, step in zip(image.layers, steps, strict=True)}
    except (KeyError, TypeError, AttributeError, ValueError):  # A history is optional.
        commands = {}
    labels = {}
    for layer in sorted(image.layers, key=lambda layer: -layer.size):
        command = commands.get(layer, "")
        has_label = command.startswith(_HISTORY_PREFIX) and command.isprintable()
        labels[layer] = command.removeprefix(_HISTORY_PREFIX) if has_label else layer.digest[:19]
    return labels
