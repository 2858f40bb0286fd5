"""Small networks and a data split for the tests of training, export and compression."""

from torch import nn

from wavesight.training.examples import select_validation_mask


class RecurrentClassifier(nn.Module):
    """Maps (batch, step, input_size) to logits per step or, with `pool`, averaged over the steps."""

    def __init__(self, cell_type, input_size, hidden_size, class_count, *, pool=False):
        super().__init__()
        self.cell = cell_type(input_size, hidden_size, batch_first=True)
        self.head, self.pool = nn.Linear(hidden_size, class_count), pool

    def forward(self, steps):
        outputs = self.cell(steps)[0]
        return self.head(outputs.mean(1) if self.pool else outputs)


def build_convolutional_network(width=32):
    layers = [nn.Conv1d(8, width, 3), nn.BatchNorm1d(width), nn.ReLU(), nn.Conv1d(width, width, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 3))


def split_by_group(examples, seed=0):
    """Return the training and validation parts."""
    mask = select_validation_mask(examples, seed=seed)
    return examples[~mask], examples[mask]
