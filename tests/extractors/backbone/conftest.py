from functools import cache
from importlib.util import find_spec

import pytest

from tests.support import require_resource

require_resource(find_spec("timm"), "needs the deep extra")


@pytest.fixture(scope="session")
def random_models(tmp_path_factory):
    """A function from a model name to that model with random weights, built by its library, and its weights file."""
    import timm
    import torch
    import torchvision

    from tests.extractors.backbone.support import SavedModel

    directory = tmp_path_factory.mktemp("weights")

    @cache
    def create_model(name):
        torch.manual_seed(0)
        library, _, architecture = name.rpartition(":")
        if library == "torchvision":
            model = torchvision.models.get_model(architecture)
        else:
            model = timm.create_model(architecture, num_classes=7)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):  # with their initial values, these are the identity
                module.weight.data.uniform_(0.5, 1.5)
                module.running_var.uniform_(0.5, 1.5)
                module.running_mean.normal_(0, 0.1)
        weights_file = directory / f"{architecture}.pth"
        torch.save(model.state_dict(), weights_file)
        return SavedModel(model.eval(), weights_file)

    return create_model
