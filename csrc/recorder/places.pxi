# What the scheduler of a simulating fork needs from places.c.

def watch_places():
    if not places.watching:
        places.watching, events.young_limit = 1, -1
        places_begin_turn(this_thread)


def end_turn_at(uint64_t place, int64_t visits):
    places.target, places.target_visits = place, visits
    return not place or places_visits(place) < visits


def end_turns_by_chance(uint64_t seed, int64_t spread):
    places.seed, places.spread = seed, spread


def turns():
    return [
        (places.turns[n].thread, places.turns[n].place, places.turns[n].visits, places.turns[n].preempted != 0)
        for n in range(places.turn_count)
    ]


def released():
    places.awaits_releases = 1
    words = take_releases()
    return [(word & ~1, word & 1 != 0) for word in memoryview(words).cast("Q")] if words else ()
