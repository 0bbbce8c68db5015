# Passes over whole columns of text, in which None stands for no text.

cdef bint has_surrogate(str text) noexcept:
    cdef const uint16_t *narrow = <const uint16_t *>PyUnicode_DATA(text)
    cdef const uint32_t *wide = <const uint32_t *>PyUnicode_DATA(text)
    cdef Py_ssize_t i
    if PyUnicode_KIND(text) == 2:
        for i in range(PyUnicode_GET_LENGTH(text)):
            if narrow[i] >> 11 == 0x1b:
                return True
    elif PyUnicode_KIND(text) == 4:
        for i in range(PyUnicode_GET_LENGTH(text)):
            if wide[i] >> 11 == 0x1b:
                return True
    return False


def make_encodable(list texts not None, escape):
    """Pass the texts that UTF-8 cannot hold through `escape`, in place. Gives the length of them all."""
    cdef Py_ssize_t i, length = 0
    cdef str text
    for i in range(len(texts)):
        text = texts[i]
        if text is not None:
            length += len(text)
            if has_surrogate(text):
                texts[i] = escape(text)
    return length


def digest_texts(list texts not None, steady):
    """A 64-bit digest of each, and 0 for None. One that may hold an address or be a set goes through `steady` first."""
    cdef Table digests = Table(1)
    cdef str text, last = None
    cdef int64_t *digest
    cdef int64_t known = 0
    for text in texts:
        digest = digests.add()
        if text is None:
            continue
        if text is last:
            digest[0] = known
            continue
        last = text
        if (PyUnicode_FindChar(text, "x", 0, len(text), 1) >= 0 and "0x" in text) or (
            text and (text[0] == "{" or (text[0] == "f" and text.startswith("frozenset({"))) and ": " not in text
        ):
            text = <str?>steady(text)
        digest[0] = known = raw_checksum(<const uint8_t *>PyUnicode_DATA(text), len(text) * PyUnicode_KIND(text)) | 1
    return digests.dump()
