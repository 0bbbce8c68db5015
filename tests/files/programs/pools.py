import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory


def square(n):
    return n * n


def count(counter, queue, name):
    with counter.get_lock():
        counter.value += 5
    block = shared_memory.SharedMemory(name)
    block.buf[1] = block.buf[0] + 1
    block.close()
    queue.put("counted")


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2) as pool:
        print(tag, pool.map(square, range(6)), flush=True)
    with ProcessPoolExecutor(1, context) as executor:
        print(executor.submit(square, 7).result(), flush=True)
    counter, queue = context.Value("i", 1), context.Queue()
    block = shared_memory.SharedMemory(create=True, size=16)
    block.buf[0] = 8
    child = context.Process(target=count, args=(counter, queue, block.name))
    child.start()
    print(queue.get())
    child.join()
    print(child.exitcode, counter.value, block.buf[1])
    block.close()
    block.unlink()
