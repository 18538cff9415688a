"""How to write here what NumPy, PyTorch or JAX spells another way. Errors give these as advice."""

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

_OF_GRAPHS = ["arange", "constant", "eye", "full", "input", "linspace", "ones", "zeros"]
_OF_NN = ["relu", "sigmoid", "softmax", "log_softmax", "conv1d", "conv2d", "conv3d", "dropout"]
_DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8"]

NAMES = {
    # Making tensors
    **{name: f"g.{name}(...), for a graph g" for name in _OF_GRAPHS},
    **dict.fromkeys(["array", "asarray", "as_tensor", "from_numpy"], "g.constant(array)"),
    **dict.fromkeys(["randn", "normal", "standard_normal"], "g.normal(shape)"),
    **dict.fromkeys(["rand", "uniform"], "g.uniform(shape)"),
    **dict.fromkeys(["randn_like", "normal_like"], "x.graph.normal(x.shape)"),
    **dict.fromkeys(["rand_like", "uniform_like"], "x.graph.uniform(x.shape)"),
    "random": "g.uniform(shape) or g.normal(shape)",
    **dict.fromkeys(["randint", "integers"], "g.randint(low, high, shape)"),
    "bernoulli": "g.bernoulli(p)",
    **dict.fromkeys(["categorical", "multinomial"], "g.categorical(logits, shape)"),
    **dict.fromkeys(["permutation", "randperm", "shuffle"], "g.permutation(x)"),
    "manual_seed": "gx.Graph(seed=seed)",
    **{name: f"np.{name}" for name in ["pi", "e", "inf", "nan", "newaxis"]},
    **{name: f'the name "{name}"' for name in _DTYPES},
    # Shapes
    "dim": "x.ndim",
    "numel": "x.size",
    "view": "x.reshape(shape)",
    **dict.fromkeys(["view_as", "reshape_as"], "x.reshape(other.shape)"),
    "flatten": "x.flatten(start_dim)",
    "unflatten": "x.reshape(shape)",
    "permute": "x.transpose(axes)",
    "t": "x.T",
    "unsqueeze": "gx.expand_dims(x, axis)",
    **dict.fromkeys(["expand", "expand_as"], "gx.broadcast_to(x, shape)"),
    "chunk": "gx.split(x, parts, axis)",
    "unbind": "x[:, i] for each i",
    "repeat_interleave": "x.repeat(count, axis)",
    **dict.fromkeys(["cat", "concat", "hstack", "vstack"], "gx.concatenate(tensors, axis)"),
    "column_stack": "gx.stack(vectors, axis=1)",
    # Picking
    "gather": "gx.take_along_axis(x, indices, axis)",
    "index_select": "x.take(indices, axis)",
    "scatter": "x.at[index].set(values)",
    **dict.fromkeys(["scatter_add", "index_add"], "x.at[index].add(values)"),
    **dict.fromkeys(["scatter_reduce", "index_reduce"], "x.at[index].max(values), .min or .mul"),
    **dict.fromkeys(["bucketize", "digitize"], "gx.searchsorted(edges, x)"),
    "masked_fill": "gx.where(mask, value, x)",
    "topk": "gx.top_k(x, k)",
    "diag": "gx.diagonal(x), or x * g.eye(n) to make a matrix",
    # Arithmetic
    **{name: f"nn.{name}(x, ...)" for name in _OF_NN},
    **{f"a{name}": f"gx.arc{name}(...)" for name in ["sin", "cos", "tan", "tan2"]},
    **{f"a{name}": f"gx.arc{name}(x)" for name in ["sinh", "cosh", "tanh"]},
    "gammaln": "gx.lgamma(x)",
    "absolute": "gx.abs(x)",
    "clamp": "x.clip(min, max)",
    "pow": "x ** exponent",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    **dict.fromkeys(["mm", "bmm"], "a @ b"),
    "amax": "x.max(axis)",
    "amin": "x.min(axis)",
    "trace": "gx.diagonal(x).sum(-1)",
    "nan_to_num": "gx.where(gx.isfinite(x), x, value)",
    # Gradients
    "detach": "gx.stop_gradient(x)",
    **dict.fromkeys(
        ["autograd", "backward", "grad", "requires_grad", "requires_grad_"],
        "gx.grad(loss, tensors)",
    ),
    **dict.fromkeys(["jacfwd", "jacrev"], "gx.jacobian(output, tensors)"),
    "checkpoint": "gx.remat(function)",
    "fori_loop": "gx.scan(body, init, length=...)",
    "no_grad": "nothing: a program computes only the gradients that it is compiled with",
    # Values
    **dict.fromkeys(
        ["to", "type", "float", "double", "half", "long", "int", "bool"], "x.astype(dtype)"
    ),
    **dict.fromkeys(["item", "numpy", "tolist"], "x.eval(...), or a variable's x.get()"),
    **dict.fromkeys(["data", "copy_", "fill_", "zero_"], "a variable's x.get() and x.set(array)"),
    **dict.fromkeys(["copy", "clone", "contiguous"], "x itself, since tensors never change"),
    **dict.fromkeys(["device", "cuda", "cpu"], "g.compile(outputs, backend=...)"),
    **dict.fromkeys(["jit", "compile"], "g.compile(outputs)"),
    "save": "gx.save_checkpoint(path, model), or g.save(path, outputs) for a whole graph",
    # JAX's
    "value_and_grad": "g.compile([loss, *gx.grad(loss, tensors).values()])",
    **dict.fromkeys(["lax", "jnp", "scipy"], "gx itself, as in gx.scan and gx.logsumexp"),
    **dict.fromkeys(["Array", "ndarray"], "gx.Tensor"),
    **dict.fromkeys(
        ["PRNGKey", "key", "fold_in"], "gx.Graph(seed=seed): each draw has a key of its own"
    ),
    **dict.fromkeys(
        ["tree", "tree_util", "tree_map", "tree_leaves"],
        "a comprehension, as over gx.state_dict(model).items()",
    ),
    **dict.fromkeys(["custom_vjp", "custom_jvp"], "@gx.custom_gradient(rule)"),
    "linearize": "gx.jvp(outputs, wrt, tangents)",
    **dict.fromkeys(["pmap", "shard_map", "sharding"], 'g.compile(outputs, shard="batch")'),
    **dict.fromkeys(["devices", "device_put"], "g.compile(outputs, backend=...)"),
    **dict.fromkeys(["device_get", "block_until_ready"], "a program's result, which is NumPy's"),
    "eval_shape": "x.shape and x.dtype, which are known before anything runs",
    "make_jaxpr": "g.compile(outputs).module, or `graphc dump`",
    "config": 'gx.Graph(dtype="float64"), or g.compile(outputs, check_finite=True) for NaNs',
    "debug": "g.compile(outputs, keep=x), and x.get() after a call",
    "select": "gx.where(condition, a, b)",
    "switch": "gx.cond(predicate, if_true, if_false), nested",
    "map": "gx.vmap(function)(xs)",
    "associative_scan": "gx.cumsum, gx.cumprod or gx.scan",
    "dot_general": "gx.einsum(subscripts, a, b)",
    "conv_general_dilated": "nn.conv2d(x, weight, ...)",
    "dynamic_slice": "x[start + g.arange(size)]",
    "dynamic_update_slice": "x.at[start + g.arange(size)].set(values)",
    "segment_sum": "g.zeros(shape).at[segment_ids].add(values)",
    "segment_max": "g.full(shape, -np.inf).at[segment_ids].max(values)",
}

OF_THE_PACKAGE = {"numpy": "gx itself, as in gx.sin(x)"}
"""The names that mean something else after `gx.` than after a tensor."""
