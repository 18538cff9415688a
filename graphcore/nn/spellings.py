"""How to write here what `torch.nn` spells another way. Errors give these as advice."""

METHODS = {
    "train": "model(x, training=True)",
    "eval": "model(x, training=False)",
    "state_dict": "gx.state_dict(model)",
    "load_state_dict": "gx.load_weights(model, weights)",
    "register_parameter": "an attribute that holds g.parameter(name, array)",
    "register_buffer": "an attribute that holds g.state(name, array)",
    **dict.fromkeys(["buffers", "named_buffers"], "model.named_variables()"),
    **dict.fromkeys(
        ["apply", "children", "named_children", "modules", "named_modules"],
        "model.named_parameters(), and weight.set(array) to change one",
    ),
    **dict.fromkeys(["cuda", "cpu"], "g.compile(outputs, backend=...)"),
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
    "utils": "grads.clip_by_global_norm(max_norm) or grads.clip_by_value(limit), to clip",
    "normalize": "x / gx.maximum(gx.norm(x, axis=axis, keepdims=True), eps)",
    **dict.fromkeys(["logsigmoid", "LogSigmoid"], "-nn.softplus(-x)"),
    "Upsample": "nn.interpolate(x, ...)",
    "scaled_dot_product_attention": "nn.attention(q, k, v)",
    "MSELoss": "nn.mse_loss(prediction, target)",
    "L1Loss": "nn.l1_loss(prediction, target)",
    "HuberLoss": "nn.huber_loss(prediction, target)",
    "CrossEntropyLoss": "nn.cross_entropy(logits, labels)",
    "NLLLoss": "nn.nll_loss(log_probabilities, labels)",
    "KLDivLoss": "nn.kl_div(log_probabilities, target)",
    **dict.fromkeys(["smooth_l1_loss", "SmoothL1Loss"], "nn.huber_loss(x, y, delta=beta) / beta"),
    "BCEWithLogitsLoss": "nn.binary_cross_entropy_with_logits(logits, target)",
    **dict.fromkeys(
        ["binary_cross_entropy", "BCELoss"],
        "nn.binary_cross_entropy_with_logits(logits, target), on the values before the sigmoid",
    ),
}
