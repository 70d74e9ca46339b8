import time


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start
