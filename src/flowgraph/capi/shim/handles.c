/* Handles: numbers that stand for Python objects. The low bits tell the kind, and no number is ever used twice.
   The GIL guards everything here. */
#include "shim.h"

#include <inttypes.h>

enum { KIND_BITS = 4, KIND_MASK = (1 << KIND_BITS) - 1 };
_Static_assert((int)LAST_HANDLE_TYPE <= (int)KIND_MASK, "a kind must fit into the low bits");

/* Small integers that are passed by mistake are not handles. */
static const uint64_t FIRST_SERIAL = 1ULL << 32;
static const char *const KINDS[] = HANDLE_NAMES;

static uint64_t next_serial = FIRST_SERIAL;
/* By handle: its object, and a dict of the texts that the host has borrowed from it. */
static PyObject *objects, *lent_texts;

bool start_handles(void) { return (objects = PyDict_New()) && (lent_texts = PyDict_New()); }

/* What `dict` holds for the handle. If that is nothing and there is a `fallback`, it now holds that. */
static PyObject *entry(PyObject *dict, fg_handle handle, PyObject *fallback) {
    PyObject *key = PyLong_FromLongLong(handle);
    PyObject *found = !key ? NULL : fallback ? PyDict_SetDefault(dict, key, fallback) : PyDict_GetItem(dict, key);
    Py_DecRef(key);
    return found;
}

fg_handle issue(Type kind, PyObject *object) {
    fg_handle handle = next_serial++ << KIND_BITS | kind;
    return entry(objects, handle, object) ? handle : 0;
}

PyObject *resolve(Type kind, fg_handle handle) {
    return (handle & KIND_MASK) == kind ? entry(objects, handle, NULL) : NULL;
}

int32_t handle_problem(const char *function, const char *label, Type kind, fg_handle handle) {
    uint64_t serial = handle >> KIND_BITS, given = handle & KIND_MASK;
    if (!handle)
        return fail(FG_INVALID_ARGUMENT,
                    "%s: %s is a null handle. See whether the call that should have made it failed.", function, label);
    if (serial < FIRST_SERIAL || serial >= next_serial || given > LAST_HANDLE_TYPE)
        return fail(FG_INVALID_ARGUMENT,
                    "%s: %s is %#" PRIx64 ", which is not a handle. See whether it was initialised.", function, label,
                    handle);
    if (!entry(objects, handle, NULL))
        return fail(FG_INVALID_ARGUMENT, "%s: %s is an %s that has been released already.", function, label,
                    KINDS[given]);
    return fail(FG_INVALID_ARGUMENT, "%s: %s is an %s, but must be an %s.", function, label, KINDS[given], KINDS[kind]);
}

const char *lend(fg_handle owner, PyObject *text) {
    PyObject *empty = PyDict_New();
    PyObject *texts = empty ? entry(lent_texts, owner, empty) : NULL;
    PyObject *kept = texts ? PyDict_SetDefault(texts, text, text) : NULL;
    Py_DecRef(empty);
    const char *lent = kept ? PyUnicode_AsUTF8(kept) : NULL;
    if (lent || !kept) return lent;
    /* The element of a tensor comes as bytes, since it need not be text. */
    PyErr_Clear();
    return PyBytes_AsString(kept);
}

static int32_t release(const Call *call) {
    fg_handle handle = *(const fg_handle *)call->arguments[0];
    PyObject *key = PyLong_FromLongLong(handle);
    bool released = key && PyDict_DelItem(objects, key) == 0;
    if (released && PyDict_GetItem(lent_texts, key)) PyDict_DelItem(lent_texts, key);
    Py_DecRef(key);
    if (released) return FG_OK;
    PyErr_Clear();
    return handle_problem("fg_release", "`handle`", handle & KIND_MASK, handle);
}

int32_t fg_release(fg_handle handle) {
    return handle ? forward(&(Call){.perform = release, .arguments = (const void *[]){&handle}}) : FG_OK;
}

static int32_t count_handles(const Call *call) {
    *(int64_t *)call->arguments[0] = PyDict_Size(objects);
    return FG_OK;
}

int32_t fg_live_handles(int64_t *count) {
    if (!count) return fail(FG_INVALID_ARGUMENT, "fg_live_handles: `count` is NULL.");
    *count = 0;
    return forward(&(Call){.perform = count_handles, .arguments = (const void *[]){count}});
}
