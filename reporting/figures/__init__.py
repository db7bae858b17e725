"""An experiment's figures. Only `drawing` imports matplotlib."""
