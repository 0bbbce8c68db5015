import datetime
import inspect
import os
import pickle
import random
import sys
import time

print(time.time, os.urandom, open, type(random.random), datetime.datetime, type(datetime.datetime.now()))
print(pickle.loads(pickle.dumps(time.time)) is time.time, inspect.signature(os.read), time.sleep.__doc__[:20])
print(type(sys.stdout), type(sys.stdout.buffer), sys.stdout is sys.__stdout__)
print([name for name in sys.modules if "replaytrace" in name and "editable" not in name])
print([name for name in os.environ if "REPLAYTRACE" in name or name == "PYTHONHASHSEED"])
for call in lambda: time.sleep("x"), lambda: open("no such file"), lambda: os.read(), lambda: os.stat(None):
    try:
        call()
    except Exception as error:
        print(repr(error), error.__context__, len(inspect.getinnerframes(error.__traceback__)))
