"""Train a net with one hidden layer by gradient descent, and write it to model.json."""

import json
from pathlib import Path
from random import Random

from course import DEVICE, array, training_set, xp
from predict import predict

HIDDEN, BATCH, EPOCHS, RATE = 128, 100, 60, 0.3
random = Random(0)


def layer(inputs, outputs):
    weights = [[random.gauss(0, inputs**-0.5) for _output in range(outputs)] for _input in range(inputs)]
    return array(weights), xp.zeros(outputs, dtype=xp.float32)


pictures, labels = training_set()
print("Training on", DEVICE)
known, wanted = pictures[200:], array(xp.eye(4))[labels[200:]]
mean = known.mean(axis=0)
(first, first_bias), (second, second_bias) = layer(64, HIDDEN), layer(HIDDEN, 4)

for _epoch in range(EPOCHS):
    for start in range(0, len(known), BATCH):
        batch = known[start : start + BATCH] - mean
        hidden = (batch @ first + first_bias).clip(min=0)
        scores = hidden @ second + second_bias
        odds = xp.exp(scores - xp.amax(scores, axis=1, keepdims=True))
        error = (odds / odds.sum(axis=1, keepdims=True) - wanted[start : start + BATCH]) / len(batch)
        hidden_error = (error @ second.T) * (hidden > 0)
        second -= RATE * hidden.T @ error
        second_bias -= RATE * error.sum(axis=0)
        first -= RATE * batch.T @ hidden_error
        first_bias -= RATE * hidden_error.sum(axis=0)
layers = [(first, first_bias - mean @ first), (second, second_bias)]  # The bias takes over the centring.

print("Right:", int((predict(layers, pictures[:200]) == labels[:200]).sum()), "of 200")
Path("model.json").write_text(json.dumps([[weights.tolist(), bias.tolist()] for weights, bias in layers]))
