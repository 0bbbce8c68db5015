"""h5py, lxml and Pillow, whose encoders and libtiff use the descriptors that Python opened."""

import os
import sys

import h5py
from lxml import etree
from PIL import Image

if sys.argv[1:]:
    with h5py.File("data/rates.h5", "w") as rates:
        rates["n"] = [4]
    etree.ElementTree(etree.XML("<order n='2'/>")).write("data/order.xml")
    Image.new("L", (64, 64), 1).save("data/scan.tiff", compression="tiff_lzw")
    sys.exit()

factor = 1
with h5py.File("data/rates.h5", "a") as rates:
    rates["scaled"] = rates["n"][:] * factor
order = etree.parse("data/order.xml")
order.getroot().set("n", str(int(order.getroot().get("n")) * factor))
order.write(os.path.abspath("data/copy.xml"))
with Image.open("data/scan.tiff") as scan:
    scaled = scan.point(lambda value: value * factor)
for name, options in (("copy.tiff", {"compression": "tiff_lzw"}), ("copy.bmp", {})):
    scaled.save(f"data/{name}", **options)
with (
    h5py.File(os.path.abspath("data/rates.h5")) as rates,
    open("data/copy.xml") as text,
    Image.open("data/copy.tiff") as tiff,
    Image.open("data/copy.bmp") as bitmap,
):
    assert tiff.tobytes() == bitmap.tobytes()
    print("total", rates["scaled"][0] + int(text.read().split('"')[1]) + tiff.getpixel((5, 5)))
