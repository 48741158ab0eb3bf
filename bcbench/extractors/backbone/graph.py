"""Transformations of a network's `torch.fx` graph that make it faster without changing what it computes."""

from collections import Counter

from timm.layers import BatchNormAct2d, Conv2dSame, get_notrace_functions, is_notrace_module
from torch import fx, nn


def fold_batch_norms(model: nn.Module) -> nn.Module:
    """Merge each batch normalisation into the preceding convolution, for inference. This modifies the convolutions.

    Returns:
        The traced model, or `model` unchanged if it cannot be traced.
    """
    traced = _trace_model(model)
    if traced is None:
        return model
    modules = {node: traced.get_submodule(node.target) for node in traced.graph.nodes if node.op == "call_module"}
    call_counts = Counter(modules.values())
    for norm_node, norm in modules.items():
        if type(norm) not in (nn.BatchNorm2d, BatchNormAct2d) or norm.running_mean is None:
            continue
        conv_node = norm_node.all_input_nodes[0]
        conv = modules.get(conv_node)
        if conv is None or type(conv) not in (nn.Conv2d, Conv2dSame):
            continue
        # Folding would change any other use of the two modules, or of the convolution's output.
        if len(conv_node.users) == call_counts[conv] == call_counts[norm] == 1:
            conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            traced.set_submodule(norm_node.target, getattr(norm, "act", nn.Identity()))
    return traced


def split_frozen_prefix(model: nn.Module) -> tuple[nn.Module, nn.Module] | None:
    """Split `model` after its longest prefix that has no trainable parameter and passes on a single tensor.

    Returns:
        The prefix and the remainder, which share their modules with `model`. None if there is no such prefix, or if
        `model` cannot be traced.
    """
    traced = _trace_model(model)
    if traced is None:
        return None
    split_index = _find_split_index(traced)
    if split_index == 0:
        return None
    nodes = list(traced.graph.nodes)
    split_node = nodes[split_index]

    prefix = fx.Graph()
    prefix_nodes: dict[fx.Node, fx.Node] = {}
    for node in nodes[: split_index + 1]:
        prefix_nodes[node] = prefix.node_copy(node, prefix_nodes.__getitem__)
    prefix.output(prefix_nodes[split_node])

    remainder = fx.Graph()
    remainder_nodes = {split_node: remainder.placeholder("x")}
    for node in nodes[split_index + 1 :]:
        remainder_nodes[node] = remainder.node_copy(node, remainder_nodes.__getitem__)
    return fx.GraphModule(traced, prefix), fx.GraphModule(traced, remainder)


def _find_split_index(traced: fx.GraphModule) -> int:
    """Return the index of the last node, before any trainable one, whose output is all that later nodes need."""
    parameters = traced.named_parameters(remove_duplicate=False)
    trainable_names = {name for name, parameter in parameters if parameter.requires_grad}
    split_index = 0
    visited_nodes: set[fx.Node] = set()
    live_nodes: set[fx.Node] = set()
    for index, node in enumerate(list(traced.graph.nodes)[:-1]):
        may_use_parameters = node.op in ("call_module", "get_attr")
        if may_use_parameters and any(f"{name}.".startswith(f"{node.target}.") for name in trainable_names):
            break
        visited_nodes.add(node)
        live_nodes = {other for other in live_nodes | {node} if not visited_nodes.issuperset(other.users)}
        if live_nodes == {node}:
            split_index = index
    return split_index


def _trace_model(model: nn.Module) -> fx.GraphModule | None:
    """Return None if tracing fails, as it does when the model's control flow depends on its input."""
    try:
        tracer = _LayerTracer(autowrap_functions=tuple(get_notrace_functions()))
        return fx.GraphModule(model, tracer.trace(model))
    except Exception:
        return None


class _LayerTracer(fx.Tracer):
    """Treats timm's subclasses of the standard layers as leaves, so that each is a single node."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_layer = isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.LayerNorm) or is_notrace_module(type(module))
        return is_layer or super().is_leaf_module(module, name)
