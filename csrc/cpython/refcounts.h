/* Quicker reference counting for code that comes after this header.
 *
 * Before 3.14, Py_INCREF writes half of the count and Py_DECREF reads all of it. The processor cannot forward a narrow
 * store to a wider load, so each such pair stalls it, and Cython makes a pair for nearly every use of an object. These
 * read the half and write the whole, which never stalls. The other half of a mortal object's count is always zero.
 */
#pragma once

#include <Python.h>

#if PY_VERSION_HEX < 0x030E0000 && SIZEOF_VOID_P > 4 && !defined(Py_REF_DEBUG) && !defined(Py_GIL_DISABLED)

static inline Py_ALWAYS_INLINE void add_reference(PyObject *object) {
    int32_t count = (int32_t)object->ob_refcnt_split[PY_BIG_ENDIAN];
    if (count >= 0) object->ob_refcnt = (Py_ssize_t)count + 1; /* A negative count marks an immortal object. */
}

static inline Py_ALWAYS_INLINE void drop_reference(PyObject *object) {
    int32_t count = (int32_t)object->ob_refcnt_split[PY_BIG_ENDIAN];
    if (count >= 0 && (object->ob_refcnt = count - 1) == 0) _Py_Dealloc(object);
}

static inline Py_ALWAYS_INLINE void add_any_reference(PyObject *object) {
    if (object) add_reference(object);
}

static inline Py_ALWAYS_INLINE void drop_any_reference(PyObject *object) {
    if (object) drop_reference(object);
}

#undef Py_INCREF
#undef Py_DECREF
#undef Py_XINCREF
#undef Py_XDECREF
#define Py_INCREF(object) add_reference((PyObject *)(object))
#define Py_DECREF(object) drop_reference((PyObject *)(object))
#define Py_XINCREF(object) add_any_reference((PyObject *)(object))
#define Py_XDECREF(object) drop_any_reference((PyObject *)(object))

#endif
