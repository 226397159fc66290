"""Train a model, and write it to model.json. This one picks the shape whose mean picture is nearest."""

import json
from pathlib import Path

from course import DEVICE, training_set, xp
from predict import predict

pictures, labels = training_set()
print("Training on", DEVICE)
known, known_labels = pictures[200:], labels[200:]

means = xp.stack([known[known_labels == shape].mean(axis=0) for shape in range(4)])
layers = [(means.T, -(means * means).sum(axis=1) / 2)]

print("Right:", int((predict(layers, pictures[:200]) == labels[:200]).sum()), "of 200")
Path("model.json").write_text(json.dumps([[weights.tolist(), bias.tolist()] for weights, bias in layers]))
