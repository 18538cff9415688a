"""How to write here what NumPy or PyTorch spell another way. Errors give these as advice."""

ARGUMENTS = {
    "dim": "axis",
    "dims": "axis",
    "keepdim": "keepdims",
    "correction": "ddof",
    "unbiased": "ddof",
    "a_min": "min",
    "a_max": "max",
    "p": "ord",
    "diagonal": "k",
}

METHODS = {
    "view": "x.reshape(shape)",
    "permute": "x.transpose(axes)",
    "unsqueeze": "gx.expand_dims(x, axis)",
    "expand": "gx.broadcast_to(x, shape)",
    "chunk": "gx.split(x, parts, axis)",
    "gather": "gx.take_along_axis(x, indices, axis)",
    "scatter": "x.at[index].set(values)",
    "masked_fill": "gx.where(mask, value, x)",
    "clamp": "x.clip(min, max)",
    "pow": "x ** exponent",
    "topk": "gx.top_k(x, k)",
    "softmax": "nn.softmax(x, axis)",
    "log_softmax": "nn.log_softmax(x, axis)",
    "relu": "nn.relu(x)",
    "sigmoid": "nn.sigmoid(x)",
    "detach": "gx.stop_gradient(x)",
    **dict.fromkeys(["backward", "grad", "requires_grad"], "gx.grad(loss, parameters)"),
    **dict.fromkeys(["to", "float", "double", "half", "long", "int", "bool"], "x.astype(dtype)"),
    **dict.fromkeys(["item", "numpy", "tolist"], "x.eval(...), or a variable's x.get()"),
    **dict.fromkeys(["copy", "clone", "contiguous"], "x itself, since tensors never change"),
}
