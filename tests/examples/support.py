"""Where the support desk is, and the stand-in model that it and the tutorial run on."""

import runpy

from tests.wheel import ROOT

SUPPORT = ROOT / "examples" / "support"
stand_in = runpy.run_path(str(SUPPORT / "stand_in.py"))["respond"]
