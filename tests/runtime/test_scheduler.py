"""The scheduler of a simulating fork, on a clock and a run lock of the test's own."""

import threading

import pytest

from replaytrace.runtime.core.scheduler import QUANTUM, SAFEPOINTS_PER_MICROSECOND, Scheduler


class Stopped(Exception):
    pass


class Machine:
    """A virtual clock, and a run lock that lets one thread run at a time. The test is thread 0."""

    def __init__(self):
        self.micros, self.running, self.alarms = 0, 0, []
        self.turns = {0: threading.Semaphore(0)}
        self.scheduler = Scheduler(self, self, self.stop)

    def advance_to(self, moment):
        self.micros = max(self.micros, moment)

    def stop(self, reason, message):
        raise Stopped(reason)

    def thread_number(self):
        return self.running

    def thread_numbers(self):
        return list(self.turns)

    def pass_to(self, number):
        me, self.running = self.running, number
        self.turns[number].release()
        assert self.turns[me].acquire(timeout=60)

    def set_alarm(self, safepoints):
        self.alarms.append(safepoints)

    def add_safepoint(self):
        pass

    def sleep(self, seconds):
        self.scheduler.wait(lambda: False, seconds)

    def run(self, *functions):
        """Run each function on a thread, and wait for them all."""

        def body(number, function):
            self.turns[number].acquire()
            function()
            del self.turns[number]
            self.running = 0
            self.turns[0].release()

        for number, function in enumerate(functions, 1):
            self.turns[number] = threading.Semaphore(0)
            threading.Thread(target=body, args=(number, function), daemon=True).start()
        self.scheduler.wait(lambda: len(self.turns) == 1, None)


def test_a_wait_that_is_ready_takes_no_time():
    machine = Machine()
    assert machine.scheduler.wait(lambda: True, 5)
    assert machine.micros == 0


def test_a_wait_that_times_out_moves_the_clock_to_its_deadline():
    machine = Machine()
    assert not machine.scheduler.wait(lambda: False, 3600)
    assert machine.micros == 3600 * 10**6


def test_sleepers_wake_in_the_order_of_their_deadlines():
    machine, woke = Machine(), []

    def sleeper(seconds):
        return lambda: (machine.sleep(seconds), woke.append((seconds, machine.micros)))

    machine.run(sleeper(30), sleeper(10), sleeper(20))
    assert woke == [(10, 10**7), (20, 2 * 10**7), (30, 3 * 10**7)]


def test_a_timer_goes_off_at_its_time_and_ends_a_wait():
    machine, fired = Machine(), []
    machine.scheduler.timers.append(lambda: 700 if machine.micros < 700 else fired.append(machine.micros))
    assert machine.scheduler.wait(lambda: fired, 1)
    assert fired == [700]


def test_waiting_for_what_nothing_will_bring_is_a_deadlock():
    with pytest.raises(Stopped, match="deadlock"):
        Machine().scheduler.wait(lambda: False, None)


def test_waiting_for_a_live_child_is_no_deadlock():
    machine = Machine()
    machine.scheduler.live_children.add(1)
    assert machine.scheduler.wait(lambda: machine.micros > 0, None)


def turns(seed):
    machine, order = Machine(), []
    if seed is not None:
        machine.scheduler.reseed(seed)

    def work():
        for _ in range(4):
            order.append(machine.running)
            machine.scheduler.quantum()

    machine.run(work, work, work)
    return order, machine


def test_threads_take_turns_in_rotation_and_each_turn_takes_time():
    order, machine = turns(None)
    assert order == [1, 2, 3] * 4
    assert machine.micros == 12 * QUANTUM // SAFEPOINTS_PER_MICROSECOND


def test_a_seed_decides_the_order_and_the_lengths_of_turns():
    (order, machine), (again, same) = turns(7), turns(7)
    assert (order, machine.alarms) == (again, same.alarms)
    assert len({tuple(turns(seed)[0]) for seed in range(5)}) > 1
    assert len(set(machine.alarms)) > 1
