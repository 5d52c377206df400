"""A script that calls the documented API of whichever lossyloop is on its path.

It first writes the path of that package. It then reads one JSON request a line, `[function, scenario,
keyword arguments]`, and answers each with a line: `null`, or the traceback.
"""

import json
import sys
import traceback

import lossyloop


def main():
    replies, sys.stdout = sys.stdout, sys.stderr
    lossyloop.Result.plot = lambda *_: None  # plot.png is not compared, and costs more than most runs
    print(json.dumps(lossyloop.__file__), file=replies, flush=True)
    for line in sys.stdin:
        function, scenario, arguments = json.loads(line)
        error = None
        try:
            getattr(lossyloop, function)(scenario, **arguments)
        except Exception:
            error = traceback.format_exc()
        print(json.dumps(error), file=replies, flush=True)


if __name__ == "__main__":
    main()
