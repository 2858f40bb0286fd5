"""The outputs, by settings section. Each is imported only if its section is set."""

from collections.abc import Iterator
from pkgutil import resolve_name

from wavesight.service.outputs.protocol import Output, OutputContext

OUTPUT_CLASSES = {
    "mqtt": "wavesight.service.outputs.mqtt.output:MqttOutput",
    "webhook": "wavesight.service.outputs.webhook:WebhookOutput",
}


def create_outputs(context: OutputContext) -> Iterator[Output]:
    """Yield each configured output, not yet started. The caller closes them."""
    for section, class_path in OUTPUT_CLASSES.items():
        if getattr(context.settings, section) is not None:
            yield resolve_name(class_path)(context)
