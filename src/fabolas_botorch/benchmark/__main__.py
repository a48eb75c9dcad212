"""`python -m fabolas_botorch.benchmark` is the same as `fabolas-botorch benchmark`."""

import sys

from fabolas_botorch.__main__ import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
