/* Logs the most frequent inputs of a busy server without entering Python: sends and receives that do not block, TLS
 * over memory BIOs and in libpq, and an event loop's clock.
 * As in inputs.c, each shortcut writes the very bytes that its counterpart in
 * capture/network would, and leaves every unusual case to that one. */
#include "inputs.h"

#include <fcntl.h>
#include <sys/socket.h>

#define MOST_SENT (1 << 18) /* `send_limit` in transfers.py */

/* The fields of `shortcut_extra` in endpoints.py. `OTHER` is the name for cipher text, or the question of a query. */
enum { TABLE, NAME, OTHER, LOG_FAILURE, LIBRARY_CODE, HELLOS, ENDPOINT, FILENO, GET_TIMEOUT, SEND_REST };
#define FIELD(index) PyTuple_GET_ITEM(extra, index)

static PyObject *number_name, *label_name, *carries_name, *carrier_name, *private_name, *pumped_name, *hello_name;

/* Writing an input. Its name and key are packed first, and after the call, since a call may let another thread in. */

static Buffer request;
static PyObject *failure; /* of the call, kept aside until it is logged */

static PyObject *attempt(Hook *hook, void *a, void *b, void *c, void *d, void *e)
{
    PyObject *result = perform(hook, a, b, c, d, e);
    if (!result) failure = PyErr_GetRaisedException();
    return result;
}

static void fail_with_errno(void)
{
    PyErr_SetFromErrno(PyExc_OSError);
    failure = PyErr_GetRaisedException();
}

/* Begins a request whose key has `count` fields, of which the first two are those of a socket or a TLS session. */
static uint8_t *begin_request(PyObject *name, PyObject *owner, size_t count)
{
    PyObject *label = ATTRIBUTE(owner, label);
    uint8_t *p = put_array(put_whole_text(buffer_room(&request, TEXT_ROOM(name) + TEXT_ROOM(label) + 128), name), count);
    return put_whole_text(put_int(p, small_integer(ATTRIBUTE(owner, number))), label);
}

static uint8_t *put_bool(uint8_t *p, int value) { return *p = value ? 0xc3 : 0xc2, p + 1; }
static uint8_t *put_nil(uint8_t *p) { return *p = 0xc0, p + 1; }

typedef struct {
    const char *data; /* NULL for none */
    Py_ssize_t size;
} Bytes;

static Bytes bytes_of(PyObject *bytes) { return (Bytes){PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)}; }

/* Logs the request that ends at `end` with its failure, which it then raises; or else returns where its result goes. */
static uint8_t *begin_result(PyObject *extra, uint8_t *end, Bytes sent, size_t room)
{
    size_t size = end - request.data;
    if (failure) {
        PyObject *error = failure;
        failure = NULL;
        PyObject *args = Py_BuildValue("(NON)", PyBytes_FromStringAndSize((char *)request.data, size), error,
                                       sent.data ? PyBytes_FromStringAndSize(sent.data, sent.size) : Py_None);
        int is_logged = args && succeeded(run_in_runtime(FIELD(LOG_FAILURE), &PyTuple_GET_ITEM(args, 0), 3, NULL)) == 0;
        Py_XDECREF(args);
        if (is_logged) PyErr_SetRaisedException(error);
        else Py_DECREF(error);
        return NULL;
    }
    if (this_thread->top && recorder_enter(this_thread) < 0) return NULL;
    uint8_t *p = (uint8_t *)memcpy(begin_input(-1, size + sent.size + room + 32), request.data, size) + size;
    return put_bool(sent.data ? put_bin(p, sent.data, sent.size) : put_nil(p), 1);
}

static int log_count(PyObject *extra, uint8_t *end, Bytes sent, long count)
{
    uint8_t *p = begin_result(extra, end, sent, 0);
    return p ? (end_input(put_int(p, count)), 0) : -1;
}

static int log_bytes(PyObject *extra, uint8_t *end, Bytes got)
{
    uint8_t *p = begin_result(extra, end, (Bytes){0}, got.size);
    return p ? (end_input(put_bin(p, got.data, got.size)), 0) : -1;
}

static void *conclude(Hook *hook, PyObject *result, int status)
{
    if (status < 0) Py_CLEAR(result);
    return finish(hook, result);
}

/* Whether `called_by_library` has said yes for the code that is running. */
static int is_known_library(PyObject *extra)
{
    PyFrameObject *frame = PyEval_GetFrame();
    PyObject *code = frame ? (PyObject *)PyFrame_GetCode(frame) : NULL;
    Py_XDECREF(code);
    return code && !code_find(code) && entry_for(FIELD(LIBRARY_CODE), PyLong_FromVoidPtr(code));
}

/* The arguments of a call that may be logged here, or a count of -1. */
static Arguments positional(Hook *hook, void **b, void *c, void *d, void *e)
{
    Arguments given = arguments_of(hook, b, c, d, e);
    if (!hook_may_log() || given.names || given.keywords) given.count = -1;
    return given;
}

/* Sockets */

static PyObject *endpoint_at(PyObject *extra, long fd)
{
    PyObject *end = entry_for(FIELD(TABLE), PyLong_FromLong(fd));
    return end && Py_IS_TYPE(end, (PyTypeObject *)FIELD(ENDPOINT)) ? end : NULL;
}

/* A socket that carries a TLS session logs only lengths, unless code that is recorded may see the bytes. */
static int may_receive(PyObject *extra, PyObject *end)
{
    PyObject *session = ATTRIBUTE(end, carries);
    return session == Py_None || (ATTRIBUTE(session, private) == Py_True && is_known_library(extra));
}

static int may_send(PyObject *extra, Py_ssize_t size) { return size > 0 && size <= MOST_SENT && !PyDict_GET_SIZE(FIELD(HELLOS)); }

static int log_received(PyObject *extra, PyObject *end, long size, Bytes got)
{
    int is_sealed = ATTRIBUTE(end, carries) != Py_None;
    uint8_t *p = put_double(put_int(put_int(begin_request(FIELD(is_sealed ? OTHER : NAME), end, 5), size), 0), 0.0);
    return is_sealed ? log_count(extra, p, (Bytes){0}, got.size) : log_bytes(extra, p, got);
}

static int log_sent(PyObject *extra, PyObject *end, Bytes data, long count)
{
    PyObject *session = ATTRIBUTE(end, carries);
    if (session == Py_None) return log_count(extra, put_nil(put_int(begin_request(FIELD(NAME), end, 4), 0)), data, count);
    uint8_t *p = put_int(begin_request(FIELD(OTHER), end, 4), small_integer(ATTRIBUTE(session, number)));
    return log_count(extra, put_int(p, data.size), (Bytes){0}, count);
}

/* The endpoint and the descriptor of a socket object, if it has no time-out (`blocks`) or else one of zero. */
static PyObject *endpoint_of(PyObject *extra, PyObject *socket, int blocks, long *fd)
{
    PyObject *timeout = PyObject_CallOneArg(FIELD(GET_TIMEOUT), socket), *number = PyObject_CallOneArg(FIELD(FILENO), socket);
    int fits = timeout && number && (timeout == Py_None ? blocks : !blocks && PyFloat_AsDouble(timeout) == 0);
    *fd = fits ? small_integer(number) : -1;
    Py_XDECREF(timeout);
    Py_XDECREF(number);
    return fits ? endpoint_at(extra, *fd) : (PyErr_Clear(), NULL);
}

static HANDLER(log_send)
{
    Arguments given = positional(hook, &b, c, d, e);
    long fd;
    int fits = given.count == 1 && PyBytes_CheckExact(given.values[0]) && may_send(hook->extra, PyBytes_GET_SIZE(given.values[0]));
    PyObject *end = fits ? endpoint_of(hook->extra, a, 0, &fd) : NULL;
    if (!end) return IN_PYTHON();
    Py_INCREF(end);
    PyObject *result = attempt(hook, a, b, c, d, e);
    int status = log_sent(hook->extra, end, bytes_of(given.values[0]), result ? small_integer(result) : 0);
    Py_DECREF(end);
    return conclude(hook, result, status);
}

/* On a blocking socket, whose buffer usually has room. */
static HANDLER(log_sendall)
{
    PyObject *extra = hook->extra;
    Arguments given = positional(hook, &b, c, d, e);
    long fd;
    int fits = given.count == 1 && PyBytes_CheckExact(given.values[0]) && may_send(extra, PyBytes_GET_SIZE(given.values[0]));
    PyObject *end = fits && FIELD(SEND_REST) != Py_None ? endpoint_of(extra, a, 1, &fd) : NULL;
    if (!end) return IN_PYTHON();
    Bytes data = bytes_of(given.values[0]);
    ssize_t count = send(fd, data.data, data.size, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return IN_PYTHON();
    if (count < 0) fail_with_errno();
    if (count < 0 || count == data.size) return conclude(hook, Py_None, log_sent(extra, end, data, count));
    PyObject *args[] = {hook->real, a, given.values[0], PyLong_FromSsize_t(count)};
    PyObject *result = args[3] ? run_in_runtime(FIELD(SEND_REST), args, 4, NULL) : NULL;
    Py_XDECREF(args[3]);
    return finish(hook, result);
}

static HANDLER(log_recv)
{
    Arguments given = positional(hook, &b, c, d, e);
    long fd, size = given.count == 1 ? small_integer(given.values[0]) : 0;
    PyObject *end = size > 0 ? endpoint_of(hook->extra, a, 0, &fd) : NULL;
    if (!end || !may_receive(hook->extra, end)) return IN_PYTHON();
    Py_INCREF(end);
    PyObject *result = attempt(hook, a, b, c, d, e);
    int status = log_received(hook->extra, end, size, result ? bytes_of(result) : (Bytes){0});
    Py_DECREF(end);
    return conclude(hook, result, status);
}

/* TLS over memory BIOs. The table has the session of each SSL object, or for a BIO (session, whether it is outgoing). */

static PyObject *entry_of_object(Hook *hook, PyObject *object) { return entry_for(EXTRA(TABLE), PyLong_FromVoidPtr(object)); }

static PyObject *pumped_session(Hook *hook, PyObject *ssl)
{
    PyObject *session = entry_of_object(hook, ssl);
    return session && ATTRIBUTE(session, pumped) == Py_True ? session : NULL;
}

static HANDLER(log_tls_write)
{
    Arguments given = positional(hook, &b, c, d, e);
    PyObject *session = given.count == 1 && PyBytes_CheckExact(given.values[0]) ? pumped_session(hook, a) : NULL;
    if (!session) return IN_PYTHON();
    PyObject *result = attempt(hook, a, b, c, d, e);
    uint8_t *p = begin_request(EXTRA(NAME), session, 2);
    return conclude(hook, result, log_count(hook->extra, p, bytes_of(given.values[0]), result ? small_integer(result) : 0));
}

static HANDLER(log_tls_read)
{
    Arguments given = positional(hook, &b, c, d, e);
    long size = given.count == 1 ? small_integer(given.values[0]) : 0;
    PyObject *session = size > 0 ? pumped_session(hook, a) : NULL;
    if (!session) return IN_PYTHON();
    PyObject *result = attempt(hook, a, b, c, d, e);
    uint8_t *p = put_double(put_int(put_int(begin_request(EXTRA(NAME), session, 5), size), 0), 0.0);
    return conclude(hook, result, log_bytes(hook->extra, p, result ? bytes_of(result) : (Bytes){0}));
}

/* A question whose answer is a count. */
static HANDLER(log_tls_query)
{
    PyObject *session = positional(hook, &b, c, d, e).count ? NULL : entry_of_object(hook, a);
    if (!session) return IN_PYTHON();
    PyObject *result = attempt(hook, a, b, c, d, e);
    uint8_t *p = put_whole_text(begin_request(EXTRA(NAME), session, 3), EXTRA(OTHER));
    return conclude(hook, result, log_count(hook->extra, p, (Bytes){0}, result ? small_integer(result) : 0));
}

/* `pending` and `eof`. */
static HANDLER(log_bio_state)
{
    PyObject *known = hook_may_log() ? entry_of_object(hook, a) : NULL;
    if (!known) return IN_PYTHON();
    PyObject *result = attempt(hook, a, b, c, d, e);
    uint8_t *p = put_bool(begin_request(EXTRA(NAME), PyTuple_GET_ITEM(known, 0), 3), PyTuple_GET_ITEM(known, 1) == Py_True);
    if ((p = begin_result(hook->extra, p, (Bytes){0}, 0)))
        end_input(PyBool_Check(result) ? put_bool(p, result == Py_True) : put_int(p, small_integer(result)));
    return conclude(hook, result, p ? 0 : -1);
}

/* A library takes the cipher text that is to be sent, of which only the length is logged. */
static HANDLER(log_bio_read)
{
    Arguments given = positional(hook, &b, c, d, e);
    PyObject *known = given.count ? NULL : entry_of_object(hook, a), *session = known ? PyTuple_GET_ITEM(known, 0) : NULL;
    if (!known || PyTuple_GET_ITEM(known, 1) != Py_True || ATTRIBUTE(session, private) != Py_True
        || ATTRIBUTE(session, carrier) == Py_None || ATTRIBUTE(session, hello) == Py_None || !is_known_library(hook->extra))
        return IN_PYTHON();
    PyObject *result = attempt(hook, a, b, c, d, e);
    uint8_t *p = put_int(put_bool(begin_request(EXTRA(NAME), session, 4), 1), -1);
    return conclude(hook, result, log_count(hook->extra, p, (Bytes){0}, result ? PyBytes_GET_SIZE(result) : 0));
}

NativeHandler traffic_handler(const char *kind)
{
    static const struct {
        const char *kind;
        NativeHandler handler;
    } KINDS[] = {{"send", log_send}, {"sendall", log_sendall}, {"recv", log_recv}, {"tls_write", log_tls_write}, {"tls_read", log_tls_read},
                 {"tls_query", log_tls_query}, {"bio_state", log_bio_state}, {"bio_read", log_bio_read}};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(KINDS); i++)
        if (!strcmp(kind, KINDS[i].kind)) return KINDS[i].handler;
    return NULL;
}

/* The calls of a native event loop. A failure is left as an exception. */

#define SHORTCUT(name) static int name(PyObject *extra, void *original, const long *words, long *result)

static int never_blocks(int fd) { return fcntl(fd, F_GETFL) & O_NONBLOCK; }

SHORTCUT(loop_read)
{
    int fd = (int)words[0];
    PyObject *end = endpoint_at(extra, fd);
    if (!end || !may_receive(extra, end) || !never_blocks(fd)) return CALL_LEFT;
    if ((*result = read(fd, (void *)words[1], words[2])) < 0) fail_with_errno();
    log_received(extra, end, words[2], (Bytes){(char *)words[1], *result});
    return CALL_SERVED;
}

SHORTCUT(loop_write)
{
    int fd = (int)words[0];
    PyObject *end = endpoint_at(extra, fd);
    if (!end || !may_send(extra, words[2]) || !never_blocks(fd)) return CALL_LEFT;
    if ((*result = write(fd, (void *)words[1], words[2])) < 0) fail_with_errno();
    log_sent(extra, end, (Bytes){(char *)words[1], words[2]}, *result);
    return CALL_SERVED;
}

/* The extra is the input's name. A coarse clock gives way to the precise one, as in waiting.py. */
SHORTCUT(loop_clock)
{
    struct timespec *now = (struct timespec *)words[1];
    clockid_t clock = (clockid_t)words[0] == CLOCK_MONOTONIC_COARSE ? CLOCK_MONOTONIC : (clockid_t)words[0];
    if (clock != CLOCK_MONOTONIC || clock_gettime(clock, now) < 0) return CALL_LEFT;
    uint8_t *p = put_int(put_whole_text(buffer_room(&request, TEXT_ROOM(extra) + 16), extra), clock);
    *result = log_count(NULL, p, (Bytes){0}, now->tv_sec * 1000000000L + now->tv_nsec);
    return CALL_SERVED;
}

/* libpq's calls to OpenSSL, on a socket that never blocks. The table has the `_Session` of libpq.py for each SSL object. */

static PyObject *tls_name, *outcome_name, *is_logged_in_name;

/* The session, if it is past its login and its last call succeeded. */
static PyObject *logged_in(PyObject *extra, long ssl)
{
    PyObject *session = entry_for(FIELD(TABLE), PyLong_FromLong(ssl));
    return session && ATTRIBUTE(session, is_logged_in) == Py_True && small_integer(ATTRIBUTE(session, outcome)) == 0 ? session : NULL;
}

/* In runtime mode, so that OpenSSL's own use of the socket is no input. */
static int call_openssl(void *original, const long *words)
{
    this_thread->runtime = 1;
    int result = ((int (*)(long, long, long))original)(words[0], words[1], words[2]);
    this_thread->runtime = 0;
    return result;
}

SHORTCUT(ssl_read)
{
    PyObject *session = logged_in(extra, words[0]);
    if (!session) return CALL_LEFT;
    if ((*result = call_openssl(original, words)) <= 0) return CALL_MADE;
    uint8_t *p = put_double(put_int(put_int(begin_request(FIELD(NAME), ATTRIBUTE(session, tls), 5), (int)words[2]), 0), 0.0);
    log_bytes(extra, p, (Bytes){(char *)words[1], *result});
    return CALL_SERVED;
}

SHORTCUT(ssl_write)
{
    PyObject *session = logged_in(extra, words[0]);
    if (!session || (int)words[2] <= 0 || (int)words[2] > MOST_SENT) return CALL_LEFT;
    if ((*result = call_openssl(original, words)) <= 0) return CALL_MADE;
    log_count(extra, begin_request(FIELD(NAME), ATTRIBUTE(session, tls), 2), (Bytes){(char *)words[1], (int)words[2]}, *result);
    return CALL_SERVED;
}

SHORTCUT(ssl_query)
{
    PyObject *session = logged_in(extra, words[0]);
    if (!session) return CALL_LEFT;
    *result = call_openssl(original, words);
    log_count(extra, put_whole_text(begin_request(FIELD(NAME), ATTRIBUTE(session, tls), 3), FIELD(OTHER)), (Bytes){0}, *result);
    return CALL_SERVED;
}

SHORTCUT(ssl_error) { return *result = 0, logged_in(extra, words[0]) ? CALL_SERVED : CALL_LEFT; }

CallShortcut traffic_shortcut(const char *kind)
{
    static const struct {
        const char *kind;
        CallShortcut shortcut;
    } KINDS[] = {{"read", loop_read}, {"write", loop_write}, {"clock", loop_clock},
                 {"ssl_read", ssl_read}, {"ssl_write", ssl_write}, {"ssl_query", ssl_query}, {"ssl_error", ssl_error}};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(KINDS); i++)
        if (!strcmp(kind, KINDS[i].kind)) return KINDS[i].shortcut;
    return NULL;
}
