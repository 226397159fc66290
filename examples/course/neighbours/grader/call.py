"""Run the notebook's cells and call one of its functions. This runs as the student, so it knows no answer."""

import json
import re
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import course

function, *arguments = json.load(sys.stdin)
names = {"__name__": "__main__"}
with redirect_stdout(sys.stderr):
    for cell in json.loads(Path("neighbours.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            try:
                exec(re.sub(r"(?m)^[%!].*", "", "".join(cell["source"])), names)  # Python has no magics.
            except Exception:  # One unfinished cell must not cost the points for another.
                traceback.print_exc(limit=0)
    if function not in names:
        sys.exit(f"The notebook does not define {function}.")
    answer = course.xp.asarray(names[function](*map(course.array, arguments))).tolist()
print(f"\n{json.dumps(answer)}")
