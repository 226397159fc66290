"""Read one picture a line, and print one label a line. The model is a list of layers, with a ReLU between them."""

import json
import sys
from pathlib import Path

from course import array, read


def predict(layers, pictures):
    for weights, bias in layers[:-1]:
        pictures = (pictures @ weights + bias).clip(min=0)
    weights, bias = layers[-1]
    return (pictures @ weights + bias).argmax(axis=1)


if __name__ == "__main__":
    model = [(array(weights), array(bias)) for weights, bias in json.loads(Path("model.json").read_text())]
    print(*predict(model, read(sys.stdin)).tolist(), sep="\n")
