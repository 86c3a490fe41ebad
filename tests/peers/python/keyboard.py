"""Runs the command in its arguments in a terminal. Stdin is the keyboard, and stdout the screen."""

import os
import pty
import sys

os.environ["TERM"] = "xterm"
pty.spawn(["sh", "-c", 'stty rows 40 cols 150 && exec "$@"', "sh", *sys.argv[1:]])
