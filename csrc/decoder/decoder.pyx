# cython: language_level=3, auto_pickle=False
"""Decodes the streams of a log, which `docs/format.md` describes.

Nothing in a log is trusted. Bytes are read only through `Cursor`, Cython's own bounds and type checks stay on, and
whatever does not fit the format raises `Malformed`. Work and memory are bounded by the size of the input.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.unicode cimport (PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_FindChar, PyUnicode_GET_LENGTH,
                              PyUnicode_KIND)
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    ctypedef struct PyVarObject
    void Py_SET_SIZE(PyVarObject *sized, Py_ssize_t size)
    ctypedef struct PyListObject:
        PyObject **ob_item
    ctypedef struct PyLongObject
    bint PyUnstable_Long_IsCompact(PyLongObject *number)
    Py_ssize_t PyUnstable_Long_CompactValue(PyLongObject *number)


cdef extern from "cpython/refcounts.h":
    pass


cdef extern from "checksum.h":
    uint64_t raw_checksum "checksum"(const uint8_t *data, size_t size) nogil
    uint64_t mix(uint64_t state, uint64_t word) nogil


cdef extern from "decoder/deltas.h":
    void numbers_to_deltas(uint8_t *data, size_t size) nogil
    void deltas_to_numbers(uint8_t *data, size_t size) nogil


class Malformed(ValueError):
    """The bytes do not follow the format."""


def checksum(bytes data not None):
    return raw_checksum(<const uint8_t *>PyBytes_AS_STRING(data), len(data))


cdef bytes converted(bytes data, void (*convert)(uint8_t *, size_t) noexcept nogil):
    cdef size_t size = len(data)
    cdef bytes copy = PyBytes_FromStringAndSize(NULL, size)
    cdef uint8_t *start = <uint8_t *>memcpy(PyBytes_AS_STRING(copy), PyBytes_AS_STRING(data), size)
    with nogil:
        convert(start, size)
    return copy


def to_deltas(bytes data not None):
    return converted(data, numbers_to_deltas)


def from_deltas(bytes data not None):
    return converted(data, deltas_to_numbers)


include "cursor.pxi"
include "plain.pxi"
include "scan.pxi"
include "summary.pxi"
include "nodes.pxi"
include "render.pxi"
include "texts.pxi"
include "arrow.pxi"
include "scopes.pxi"
include "machine.pxi"
include "sites.pxi"
include "watches.pxi"
include "changes.pxi"
include "calls.pxi"
include "lockstep.pxi"
