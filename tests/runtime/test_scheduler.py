"""The scheduler of a simulating fork, on a clock and a run lock of the test's own."""

import threading

import pytest

from replaytrace.runtime.core.scheduler import SAFEPOINTS_PER_MICROSECOND, Scheduler
from replaytrace.runtime.core.schedules import QUANTUM, Guided, Rotation, Seeded


class Stopped(Exception):
    pass


class Machine:
    """A virtual clock, and a run lock that lets one thread run at a time. The test is thread 0."""

    def __init__(self):
        self.micros, self.running, self.alarms = 0, 0, []
        self.releases, self.switches = [], 0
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

    def is_alive(self, number):
        return number in self.turns

    def released(self):
        taken, self.releases = self.releases, []
        return taken

    def safepoints_to_alarm(self):
        return 0

    def watch_places(self):
        pass

    def end_turn_at(self, place, visits):
        return True

    def end_turns_by_chance(self, seed, spread):
        pass

    def pass_to(self, number):
        self.switches += 1
        me, self.running = self.running, number
        self.turns[number].release()
        assert self.turns[me].acquire(timeout=60)

    def set_alarm(self, safepoints):
        self.alarms.append(safepoints)

    def add_safepoint(self):
        pass

    def sleep(self, seconds):
        self.scheduler.wait(None, seconds)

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
            self.scheduler.started(number)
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


def test_a_release_wakes_one_waiter_for_that_thing_and_no_other():
    machine, lock, woke = Machine(), object(), []

    def waiter(thing):
        return lambda: woke.append((machine.scheduler.wait(None, 5, thing=thing), machine.running))

    machine.run(waiter(object()), waiter(lock), waiter(lock), lambda: machine.releases.append((id(lock), False)))
    assert woke == [(True, 2), (False, 1), (False, 3)]


def test_the_switches_grow_in_step_with_the_threads():
    def switches(count):
        machine, lock = Machine(), object()

        def take_and_release():
            machine.scheduler.wait(None, None, thing=lock)
            machine.releases.append((id(lock), False))

        machine.run(*[take_and_release] * count, lambda: machine.releases.append((id(lock), False)))
        return machine.switches

    assert switches(100) <= 2 * switches(50)


def turns(schedule):
    machine, order = Machine(), []
    machine.scheduler.follow(schedule)

    def work():
        for _ in range(4):
            order.append(machine.running)
            machine.scheduler.quantum()

    machine.run(work, work, work)
    return order, machine


def test_threads_take_turns_in_rotation_and_each_turn_takes_time():
    order, machine = turns(Rotation())
    assert order == [1, 2, 3] * 4
    assert machine.micros == 12 * QUANTUM // SAFEPOINTS_PER_MICROSECOND


def test_a_seed_decides_the_order_and_the_lengths_of_turns():
    (order, machine), (again, same) = turns(Seeded(5)), turns(Seeded(5))
    assert (order, machine.alarms) == (again, same.alarms)
    assert len({tuple(turns(Seeded(seed))[0]) for seed in range(5)}) > 1
    assert len(set(machine.alarms)) > 1


def test_a_guide_gives_the_order_and_its_impossible_turns_are_skipped():
    guide = [(thread, 0, 0, True) for thread in (0, 3, 3, 9, 1, 3, 2)]
    assert turns(Guided(guide, Rotation()))[0][:5] == [3, 3, 1, 3, 2]
