"""Import paths that an earlier release's docs showed. New code imports from `sternpost.remote`."""

import sys

from .remote import login

sys.modules[f"{__name__}.login"] = login
