# Stores the fields that many changes share once, as a site, so that each change's row is a few integers.

cdef struct Site:
    int64_t scope, name, code, line, kind, type, cut, numeric, borrowed


@cython.final
cdef class Sites:
    """`known` lists the sites in order of first use, as tuples with the names and types spelled out."""

    cdef list known, words
    cdef dict labels
    cdef Table keys, slots  # A hash table: a slot holds a row of `keys` plus one, or 0.

    def __cinit__(self):
        self.known, self.words, self.labels = [], [], {}
        self.keys = Table(sizeof(Site) // 8)
        self.spread(256)

    cdef int64_t label(self, str text) except -1:
        found = self.labels.get(text)
        if found is None:
            found = self.labels[text] = len(self.words)
            self.words.append(text)
        return found

    cdef int spread(self, Py_ssize_t size) except -1:
        cdef Py_ssize_t i
        self.slots = Table(1)
        for i in range(size):
            self.slots.add()
        for i in range(self.keys.rows):
            self.slot(<Site *>self.keys.row(i))[0] = i + 1
        return 0

    cdef inline int64_t *slot(self, Site *site) noexcept:
        cdef uint64_t at = (<uint64_t>site.name + (<uint64_t>site.line << 20) + (<uint64_t>site.code << 40)
                            + <uint64_t>site.type * 0x3779B97F4A7C15ULL + <uint64_t>site.scope * 0x1B873593CC9E2D51ULL)
        at = (at ^ at >> 29) * 0x9E3779B97F4A7C15ULL >> 32
        cdef int64_t *slot
        while True:
            slot = self.slots.row(at & (self.slots.rows - 1))
            if slot[0] == 0 or memcmp(self.keys.row(slot[0] - 1), site, sizeof(Site)) == 0:
                return slot
            at += 1

    cdef int64_t number(self, Site *site) except -1:
        cdef int64_t *slot = self.slot(site)
        if slot[0]:
            return slot[0] - 1
        memcpy(self.keys.add(), site, sizeof(Site))
        slot[0] = self.keys.rows
        self.known.append((site.scope, self.words[site.name], site.code, site.line, site.kind, self.words[site.type],
                           site.cut != 0, site.numeric, site.borrowed != 0))
        if 2 * self.keys.rows > self.slots.rows:
            self.spread(4 * self.slots.rows)
        return self.keys.rows - 1
