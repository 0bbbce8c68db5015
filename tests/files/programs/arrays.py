import numpy as np
import pandas as pd

values = np.arange(6.0).reshape(2, 3) + ord(tag)
np.save("values.npy", values)
np.savez("both.npz", a=values, b=values.T)
np.savetxt("values.txt", values)
print(np.load("values.npy"), np.load("both.npz")["b"], np.loadtxt("values.txt"), np.load("values.npy", mmap_mode="r")[1])
with open("raw.bin", "wb") as file:
    file.write(b"head")
    values.tofile(file)
    file.write(b"tail")
with open("raw.bin", "rb") as file:
    print(file.read(2), np.fromfile(file, count=6, offset=2), file.read())
print(np.fromfile("values.txt", sep=" "), np.fromfile("input.txt", dtype=np.uint8).sum())
for size in range(1, 40):
    junk = np.full(size, id(values))
    del junk
    blank = np.empty(size)
    other = np.empty_like(values, order="F")
frame = pd.read_csv("data/a.csv").assign(tag=tag)
frame.to_csv("out.csv")
print(pd.read_csv("out.csv"))
