"""The entry point of `python -m lossyloop`."""

import sys

from lossyloop.shadowing import check_package_shadowing

_BAD_INPUT_EXIT_STATUS = 2  # `BadInput` is in node_core, which may be the shadowed package

if __name__ == "__main__":
    try:
        check_package_shadowing()
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT_EXIT_STATUS)

    from lossyloop.cli import main

    main()
