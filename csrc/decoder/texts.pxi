# Passes over whole columns of text, in which None stands for no text.

def pack_texts(list texts not None):
    """Their UTF-8 end to end, with lone surrogates spelled out; 64-bit offsets into it; and a flag for each, if present."""
    cdef Writer writer = Writer()
    cdef bytes offsets = bytes(8 * len(texts) + 8), encoded = None
    cdef bytearray present = bytearray(len(texts))
    cdef str text, last = None
    cdef Py_ssize_t i
    for i in range(len(texts)):
        text = texts[i]
        if text is not None:
            present[i] = True
            if PyUnicode_IS_ASCII(text):
                writer.put_bytes(<const char *>PyUnicode_DATA(text), len(text), 0)
            else:
                if text is not last:
                    last, encoded = text, text.encode("utf-8", "backslashreplace")
                writer.put_bytes(encoded, len(encoded), 0)
        (<int64_t *>PyBytes_AS_STRING(offsets))[i + 1] = writer.size
    return PyBytes_FromStringAndSize(writer.data, writer.size), offsets, present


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
