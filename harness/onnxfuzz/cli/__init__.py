"""The command line. Exit status: 0 a pass, 1 a failure that counts, 2 wrong usage or work that was not done."""

import os
import sys
import traceback


def main() -> None:
    # Before NumPy loads: its idle threads spin, and jobs already use every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from hypothesis_onnx.schemas.catalogue import UnknownOperatorError
    from onnxfuzz.cli.app import build_app
    from onnxfuzz.cli.common import complain
    from onnxfuzz.errors import OnnxfuzzError

    try:
        build_app(sys.argv[1:])(prog_name="onnxfuzz")
    except (OnnxfuzzError, UnknownOperatorError, OSError) as error:
        complain(str(error))
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(2)
