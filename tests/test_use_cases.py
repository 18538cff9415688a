"""Whole programs, written as a user would write them. Each has to learn."""

import numpy as np

import graphcore as gx
from graphcore import nn, optim


def trainer(loss, model, lr, steps):
    opt = optim.Adam(model.parameters(), lr, schedule=optim.CosineDecay(steps))
    return loss.graph.compile(loss, updates=opt.step(gx.grad(loss, model.parameters())))


class Autoencoder(nn.Module):
    def __init__(self, g):
        self.encoder = nn.Linear(g, 16, 2 * 4)
        self.decoder = nn.Sequential(nn.Linear(g, 4, 16), nn.Unflatten(1, (4, 4)))

    def forward(self, images):
        mean, log_var = gx.split(self.encoder(images.flatten(1)), 2, axis=1)
        code = mean + images.graph.normal(mean.shape) * gx.exp(log_var / 2)
        divergence = (mean**2 + gx.exp(log_var) - log_var - 1).sum() / 2
        return self.decoder(code), divergence


def test_a_variational_autoencoder_learns_to_draw_stripes():
    rows = np.random.default_rng(0).integers(0, 2, (128, 4, 1))
    g = gx.Graph(seed=0)
    model, x = Autoencoder(g), g.input("x", ("batch", 4, 4))
    logits, divergence = model(x)
    misfit = nn.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    train = trainer((misfit + divergence) / x.shape[0], model, 0.05, 500)

    losses = [train(rows.repeat(4, axis=2)) for _ in range(500)]
    # Four bits an image is the least possible, and 16 is what ignoring the code costs.
    assert 4 < np.mean(losses[-20:]) / np.log(2) < 9
    drawn = (model.decoder(g.normal((200, 4))) > 0).eval()
    assert (drawn == drawn[..., :1]).all(axis=2).mean() > 0.9
    assert len(np.unique(drawn[..., 0], axis=0)) == 16


def test_a_physics_informed_network_solves_an_equation_of_second_order():
    """u'' = -π² sin(πx), with u = 0 at both ends, is solved by sin(πx)."""
    g = gx.Graph(seed=0)
    net = nn.Sequential(nn.Linear(g, 1, 16), nn.Tanh(), nn.Linear(g, 16, 1, bias=False))
    x = g.linspace(0, 1, 32)[:, None]
    u = net(x)
    slope = gx.grad(u.sum(), x)[x]
    bend = gx.grad(slope.sum(), x)[x]
    loss = nn.mse_loss(bend / np.pi**2, -gx.sin(np.pi * x)) + nn.mse_loss(u[::31], 0)
    train = trainer(loss, net, 0.05, 2000)

    for _ in range(2000):
        train()
    between = np.linspace(0.01, 0.99, 7)[:, None]
    assert abs(net(g.constant(between)).eval() - np.sin(np.pi * between)).max() < 0.01


def test_a_logistic_regression_recovers_the_odds_behind_a_csv_file(tmp_path):
    random, truth = np.random.default_rng(0), np.array([0.05, -2, 0])
    columns = random.normal([50, 1, 0], [20, 0.5, 1000], (4000, 3))
    labels = random.logistic(size=4000) < columns @ truth
    path = tmp_path / "table.csv"
    np.savetxt(path, np.c_[columns, labels], delimiter=",", header="a,b,c,label", comments="")

    table = np.loadtxt(path, "float32", delimiter=",", skiprows=1)
    data = {"x": table[:, :-1], "y": table[:, -1]}
    centre, spread = data["x"].mean(0), data["x"].std(0)
    g = gx.Graph(seed=0)
    model, x, y = nn.Linear(g, 3, 1), g.input("x", ("rows", 3)), g.input("y", ("rows",))
    loss = nn.binary_cross_entropy_with_logits(model((x - centre) / spread)[:, 0], y)
    train = trainer(loss, model, 0.1, 80)

    for epoch in range(10):
        for batch in gx.batches(data, 512, shuffle=True, seed=0, epoch=epoch):
            train(batch)
    assert abs(model.weight.get()[0] - truth * spread).max() < 0.15
