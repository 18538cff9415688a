"""How to write here what `torch.nn` spells another way. Errors give these as advice."""

METHODS = {
    "train": "model(x, training=True)",
    "eval": "model(x, training=False)",
    "state_dict": "gx.state_dict(model)",
    "load_state_dict": "gx.load_weights(model, weights)",
    "register_parameter": "an attribute that holds g.parameter(name, array)",
    "register_buffer": "an attribute that holds g.state(name, array)",
    **dict.fromkeys(["buffers", "named_buffers"], "model.named_variables()"),
    "zero_grad": "gx.grad(loss, parameters), which always starts from zero",
    "requires_grad_": "an optimizer of only the parameters to train",
    **dict.fromkeys(["to", "float", "double", "half", "bfloat16"], "dtype= when making a layer"),
}

NAMES = {
    "Parameter": "g.parameter(name, array)",
    "Buffer": "g.state(name, array)",
    **dict.fromkeys(["ModuleList", "ParameterList"], "a plain list"),
    **dict.fromkeys(["ModuleDict", "ParameterDict"], "a plain dict"),
    "functional": "nn itself, as in nn.relu(x)",
    "init": "weight.set(array)",
    "Upsample": "nn.interpolate(x, ...)",
    "scaled_dot_product_attention": "nn.attention(q, k, v)",
    "MSELoss": "nn.mse_loss(prediction, target)",
    "L1Loss": "nn.l1_loss(prediction, target)",
    "HuberLoss": "nn.huber_loss(prediction, target)",
    "CrossEntropyLoss": "nn.cross_entropy(logits, labels)",
    "NLLLoss": "nn.nll_loss(log_probabilities, labels)",
    "KLDivLoss": "nn.kl_div(log_probabilities, target)",
    "BCEWithLogitsLoss": "nn.binary_cross_entropy_with_logits(logits, target)",
}
