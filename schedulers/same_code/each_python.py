"""Has Python read a sweep's copy of a file that has changed since the sweep was sent. It needs Python 3.6 or later.

Each Python of a run imports this as sitecustomize. Paths such as `__file__` stay those of the user's folder.
"""

import builtins
import contextlib
import io
import os
import sys
from importlib import machinery
from typing import Any, Callable, List, Set

HERE = os.path.dirname(os.path.abspath(__file__))
COPY = os.path.dirname(HERE)
_RUN_MAIN = """import os, runpy, sys
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")"""
_open, _get_code = io.open, machinery.SourceFileLoader.get_code
_names: Set[str] = set()
_reported: Set[str] = set()


def _content(path: str) -> Any:
    try:
        with _open(path, "rb") as file:
            return file.read(2**22)
    except OSError:
        return None


def _copy_of(path: Any) -> str:
    """Return where the file's copy would be, or nothing for a file that plainly has none."""
    path = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
    if os.path.basename(path) not in _names or "/site-packages/" in path:
        return ""
    path = os.path.realpath(path)
    if path.startswith("/code/") and not os.path.isdir(COPY + "/files/code"):  # A container has the folder here too.
        path = os.fsdecode(_content(COPY + "/folder")) + path
    return str(COPY + "/files" + path)


def _replacement(path: Any) -> str:
    """Return the file's copy if the two differ, and say so once."""
    copy = _copy_of(path)
    kept = _content(copy) if copy else None
    if kept is None or kept == _content(path):
        return ""
    if copy not in _reported:
        _reported.add(copy)
        message = "gpu-portal: %s has changed since the sweep was submitted. This run uses it as it was then.\n"
        os.write(2, os.fsencode(message % os.fsdecode(path)))
    return copy


def _release(path: Any) -> None:
    """Drop the copy of a file that a run writes, since that is output and not code."""
    with contextlib.suppress(OSError):
        os.remove(_copy_of(path))


class _Builtin:
    """This stands in for a built-in function. Unlike a plain one, it does not become a method when a class holds it."""

    def __init__(self, original: Any, module: str, call: Callable[..., Any]) -> None:
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__, self.__doc__, self.__wrapped__, self._call = module, original.__doc__, original, call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def __reduce__(self) -> str:
        return str(self.__name__)


def _open_kept(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    if set(mode) & set("wax+"):
        _release(file)
    return _open(_replacement(file) or file, mode, *arguments, **options)


def _releasing(move: Any) -> _Builtin:
    def call(src: Any, dst: Any, **options: Any) -> None:
        move(src, dst, **options)
        _release(dst)

    return _Builtin(move, "os", call)


def _get_kept_code(loader: Any, name: str) -> Any:
    path = loader.get_filename(name)
    copy = _replacement(path)
    return loader.source_to_code(_content(copy), path) if copy else _get_code(loader, name)


class _DeletedModules:
    """This finder is asked last, and finds a module that has been deleted or renamed."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        last = name.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            for file in (os.path.join(folder, last, "__init__.py"), os.path.join(folder, last + ".py")):
                if os.path.isfile(_copy_of(file)):
                    from importlib import util

                    return util.spec_from_file_location(name, os.path.abspath(file))
        return None


def _restart_if_main_changed() -> None:
    """Python opens the program that it is started with past all hooks, so that is then run through runpy."""
    words: List[str] = getattr(sys, "orig_argv", None) or []
    words = words or os.fsdecode(_content("/proc/self/cmdline") or b"").split("\0")[:-1]
    index = 1
    while index < len(words) and words[index].startswith("-"):
        option = words[index]
        if option == "-" or (option[1] not in "WX-" and set(option) & set("cm")):
            return
        index += 2 if option in ("-W", "-X") else 1
    if index < len(words):
        _reported.add(_copy_of(words[index]))  # The next process reports it.
        if _replacement(words[index]):
            os.execv(sys.executable, [sys.executable, *words[1:index], "-c", _RUN_MAIN, *words[index:]])
        _reported.clear()


def _run_hidden_sitecustomize() -> None:
    """Run the site's or the user's own module of this name, which this one hides."""
    others = [folder for folder in sys.path if not os.path.exists(os.path.join(folder, "..", "each_bash.sh"))]
    spec: Any = machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.origin:
        exec(spec.loader.get_code("sitecustomize"), {"__name__": "sitecustomize", "__file__": spec.origin})


def _install() -> None:
    _names.update(filter(None, os.fsdecode(_content(COPY + "/names") or b"").split("\n")))
    _restart_if_main_changed()
    vars(builtins)["open"] = vars(io)["open"] = _Builtin(_open, "io", _open_kept)
    vars(io)["open_code"] = lambda path: _open_kept(path, "rb")
    vars(os).update(rename=_releasing(os.rename), replace=_releasing(os.replace))
    machinery.SourceFileLoader.get_code = _get_kept_code  # type: ignore[method-assign,assignment]
    sys.meta_path.append(_DeletedModules())
    _run_hidden_sitecustomize()


if __name__ == "sitecustomize":
    _install()
