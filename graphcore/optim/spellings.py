"""How to write here what `torch.optim` spells another way. Errors give these as advice."""

METHODS = {
    "zero_grad": "gx.grad(loss, parameters), which always starts from zero",
    "state_dict": "gx.save_checkpoint(path, model, opt), or opt.config() for the options",
    "load_state_dict": "gx.load_checkpoint(path, model, opt)",
    "param_groups": "opt.params, and options as attributes, as in opt.lr = 0.1",
    "add_param_group": "one optimizer for each group",
}

NAMES = {
    "Adagrad": "optim.AdaGrad",
    **dict.fromkeys(
        ["Adadelta", "Adamax", "LBFGS", "NAdam", "RAdam"],
        "optim.SGD, optim.Adam, optim.AdamW, optim.AdaGrad or optim.RMSprop",
    ),
    "lr_scheduler": "an optimizer's schedule=, such as optim.CosineDecay(steps)",
}
