"""Tells from its name whether a number is a metric, and which way it gets better."""

import re
from functools import lru_cache
from typing import Literal

Goal = Literal["min", "max"]

HELD_OUT = ("val", "valid", "validation", "eval", "evaluation", "dev", "test", "testing")
SPLITS = (*HELD_OUT, "train", "training")


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(words.split())})(?![a-z])")


_LOSS = _any_word(r"[a-z]*loss(?:es)? nll")
_LOWER = _any_word(r"ppl perplexity r?mse mae mape wer cer fid bpc bpb lpips (?:cross_?)entropy cost")
_HIGHER = _any_word(
    r"acc [a-z]*accuracy prec precision recall f1 top_?[15] auc auroc m?ap m?iou dice bleu rouge[a-z]* psnr ssim r2 "
    r"score rewards? rew return ndcg mrr mcc exact_match spearmanr? pearsonr? correlation"
)
_ERROR = _any_word("err error")  # With no step beside it, this is more often a message.
_OTHER = _any_word("lr learning_rate grad_norm gnorm entropy kl")
_NO_METRIC = _any_word(
    "time timestamp runtime elapsed eta took duration date sec secs second seconds ms min mins minutes hours wall "
    "speed throughput fps ips mfu tflops tokens samples data mem memory ram vram gpu cpu util usage gb mb mib "
    "port pid id rank version python cuda torch driver seed size num count len workers params parameters "
    "epochs steps iters iter iteration progress percent fold weight scale coef lambda factor decay momentum dropout "
    "smoothing threshold patience interval freq every target code status s"
)
_RANDOM = re.compile(r"[a-z0-9]{30}|(?=(?:[a-z]{0,23}\d){3})[a-z0-9]{24}")


def may_be_a_token(name: str) -> bool:
    """Say whether it has a long random word. Names are stored, and a secret must not be."""
    return bool(_RANDOM.search(name))


def normalise(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().lower())[:60]


@lru_cache(4096)
def is_excluded(name: str) -> bool:
    """Say whether it names a time, a size, a counter or a setting, or may be a token."""
    is_position = name.rpartition("/")[2] in ("epoch", "step", "global_step", "hp_metric")
    return bool(_NO_METRIC.search(name)) or is_position or may_be_a_token(name)


@lru_cache(4096)
def is_known(name: str) -> bool:
    """Say whether the name alone shows a number to be a metric."""
    return not is_excluded(name) and any(words.search(name) for words in (_LOSS, _LOWER, _HIGHER, _OTHER))


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name))


@lru_cache(4096)
def goal_of(name: str) -> Goal | None:
    if _LOSS.search(name) or _LOWER.search(name) or _ERROR.search(name):
        return "min"
    return "max" if _HIGHER.search(name) else None


def words_of(name: str) -> list[str]:
    return re.split(r"[_/.\-]", name)


def family(name: str) -> str:
    """Return the name without its split, so that a training loss and a validation loss share a chart."""
    return "_".join(word for word in words_of(name) if word not in SPLITS) or name


def merit(name: str) -> tuple[int, bool, int, str]:
    """Return a key that sorts first the metric by which runs are best judged: a score on data that was held out."""
    split = next((word for word in words_of(name) if word in HELD_OUT), "")
    place = 3 if goal_of(name) is None else 2 if not split else 1 if split.startswith("test") else 0
    return place, goal_of(name) != "max", len(name), name
