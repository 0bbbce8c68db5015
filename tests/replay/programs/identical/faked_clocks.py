import datetime
import time
from unittest import mock

import freezegun
import time_machine


def show():
    time.sleep(0.001)
    print(time.time() // 1000, time.gmtime()[:3], time.strftime("%Y"), time.localtime()[0], time.ctime()[-4:] > "2000")
    print(datetime.datetime.now(datetime.UTC).date(), datetime.date.today().year, datetime.datetime.today().year)


for tick in (True, False):
    with time_machine.travel(2e9, tick=tick):
        show()
        print("~", time.time_ns())
    with freezegun.freeze_time("2012-06-14", tick=tick):
        show()
with mock.patch("time.time", return_value=1e9):
    print(datetime.datetime.today().year)
print("~", time.time(), datetime.date.today())
