import multiprocessing


def square(number):
    return __name__, number * number


if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(method, pool.map(square, range(3)))
