import os
import sys

from floor_answer import answer

for line in sys.stdin.buffer:
    os.write(1, answer(line) + b"\n")
