/* Checking a call's arguments, turning them into Python objects, and writing the outputs back.
   Doing this in Python would cost several times as much as a small graph's run. */
#include "shim.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { READ_ONLY = 0x100 };

PyObject *answers[SLOTS];

static size_t size_of(Type type) { return type == TYPE_BYTE ? 1 : type == TYPE_INT32 ? 4 : 8; }

static bool is_array(const Parameter *parameter) { return parameter->length >= 0; }

static int64_t count_of(const Call *call, const Parameter *parameter) {
    return is_array(parameter) ? *(const int64_t *)call->arguments[parameter->length] : 1;
}

/* Where the elements are. An array or an output is passed as a pointer to them. */
static char *elements_of(const Call *call, const Parameter *parameter) {
    const void *argument = call->arguments[parameter - call->parameters];
    return is_array(parameter) || parameter->role == OUTPUT ? *(char *const *)argument : (char *)argument;
}

#define FOR_EACH(parameter, call) \
    for (const Parameter *parameter = call->parameters; parameter < call->parameters + call->count; parameter++)

void clear_outputs(const Call *call) {
    FOR_EACH(each, call)
        if (each->role == OUTPUT && elements_of(call, each) && count_of(call, each) > 0)
            memset(elements_of(call, each), 0, count_of(call, each) * size_of(each->type));
}

static int32_t check_pointers(const Call *call) {
    FOR_EACH(each, call) {
        if (count_of(call, each) < 0)
            return fail(FG_INVALID_ARGUMENT, "%s: `%s` is negative.", call->function,
                        call->parameters[each->length].name);
        if (count_of(call, each) > 0 && !elements_of(call, each))
            return fail(FG_INVALID_ARGUMENT, "%s: `%s` is NULL.", call->function, each->name);
    }
    return FG_OK;
}

static int32_t out_of_memory(void) {
    PyErr_Clear();
    return fail(FG_RESOURCE_EXHAUSTED, "There is not enough memory.");
}

/* A new reference, or NULL. */
static PyObject *to_python(const Parameter *parameter, const void *element) {
    if (parameter->optional && !*(const uint64_t *)element) return Py_BuildValue("");
    switch (parameter->type) {
    case TYPE_INT32: return PyLong_FromLongLong(*(const int32_t *)element);
    case TYPE_INT64:
    case TYPE_OPTIONS: return PyLong_FromLongLong(*(const int64_t *)element);
    case TYPE_DOUBLE: return PyFloat_FromDouble(*(const double *)element);
    case TYPE_TEXT: return *(char *const *)element ? PyUnicode_FromString(*(char *const *)element) : NULL;
    default: {
        PyObject *object = resolve(parameter->type, *(const fg_handle *)element);
        Py_IncRef(object);
        return object;
    }
    }
}

/* Fails with the reason why `to_python` gave nothing. */
static int32_t input_problem(const Call *call, const Parameter *parameter, const void *element, int64_t index) {
    char label[80];
    snprintf(label, sizeof label, is_array(parameter) ? "`%s[%" PRId64 "]`" : "`%s`", parameter->name, index);
    PyErr_Clear();
    if (parameter->type <= LAST_HANDLE_TYPE)
        return handle_problem(call->function, label, parameter->type, *(const fg_handle *)element);
    if (parameter->type != TYPE_TEXT) return out_of_memory();
    const char *reason = *(char *const *)element ? "is not UTF-8. Convert it first" : "is NULL";
    return fail(FG_INVALID_ARGUMENT, "%s: %s %s.", call->function, label, reason);
}

/* Gives up the reference to `item`, which may be NULL. */
static bool append(PyObject *list, PyObject *item) {
    bool done = item && PyList_Append(list, item) == 0;
    Py_DecRef(item);
    return done;
}

static int32_t read_input(const Call *call, const Parameter *parameter, PyObject *inputs) {
    const char *element = elements_of(call, parameter);
    int64_t count = count_of(call, parameter);
    if (parameter->type == TYPE_BYTE)
        return append(inputs, PyMemoryView_FromMemory(count ? element : "", count, READ_ONLY)) ? FG_OK
                                                                                               : out_of_memory();
    PyObject *list = is_array(parameter) ? PyList_New(0) : inputs;
    if (list != inputs && !append(inputs, list)) return out_of_memory();
    for (int64_t i = 0; i < count; i++, element += size_of(parameter->type))
        if (!append(list, to_python(parameter, element))) return input_problem(call, parameter, element, i);
    return FG_OK;
}

static void from_python(const Call *call, Type type, PyObject *item, void *element) {
    switch (type) {
    case TYPE_INT32: *(int32_t *)element = PyLong_AsLongLong(item); break;
    case TYPE_INT64: *(int64_t *)element = PyLong_AsLongLong(item); break;
    case TYPE_DOUBLE: *(double *)element = PyFloat_AsDouble(item); break;
    /* A text belongs to the handle that the call begins with. */
    case TYPE_TEXT: *(const char **)element = lend(*(const fg_handle *)call->arguments[0], item); break;
    default: *(fg_handle *)element = issue(type, item);
    }
}

static int32_t write_output(const Call *call, const Parameter *parameter, PyObject *output) {
    char *elements = elements_of(call, parameter);
    int64_t count = is_array(parameter) ? PySequence_Size(output) : 1, room = count_of(call, parameter);
    if (count > room)
        return fail(FG_OUT_OF_RANGE, "%s: `%s` has room for %" PRId64 " %s, but %" PRId64 " are needed.",
                    call->function, parameter->name, room, parameter->type == TYPE_BYTE ? "bytes" : "elements", count);
    if (!is_array(parameter))
        from_python(call, parameter->type, output, elements);
    else if (parameter->type == TYPE_BYTE && count > 0)
        memcpy(elements, PyBytes_AsString(output), count);
    else
        for (int64_t i = 0; i < count; i++) {
            PyObject *item = PySequence_GetItem(output, i);
            from_python(call, parameter->type, item, elements + i * size_of(parameter->type));
            Py_DecRef(item);
        }
    return PyErr_Occurred() ? out_of_memory() : FG_OK;
}

static int32_t take_reply(const Call *call, PyObject *reply) {
    /* An interrupt can strike before the answer has begun to catch exceptions. */
    if (!reply) return PyErr_Clear(), fail(FG_CANCELLED, "The call was interrupted.");
    int32_t code = PyLong_AsLongLong(PyTuple_GetItem(reply, 0));
    PyObject *content = PyTuple_GetItem(reply, 1);
    if (code != FG_OK) return fail(code, "%s", PyBytes_AsString(content));
    /* Outputs come last, and several come as a tuple. */
    bool several = call->count > 1 && call->parameters[call->count - 2].role == OUTPUT;
    int position = 0;
    FOR_EACH(each, call)
        if (code == FG_OK && each->role == OUTPUT)
            code = write_output(call, each, several ? PyTuple_GetItem(content, position++) : content);
    return code;
}

int32_t call_python(const Call *call) {
    PyObject *inputs = PyList_New(0), *reply = NULL;
    int32_t code = inputs ? check_pointers(call) : out_of_memory();
    FOR_EACH(each, call)
        if (code == FG_OK && each->role == INPUT) code = read_input(call, each, inputs);
    if (code == FG_OK) {
        reply = PyObject_CallFunctionObjArgs(answers[call->slot], inputs, NULL);
        code = take_reply(call, reply);
    }
    Py_DecRef(inputs);
    Py_DecRef(reply);
    return code;
}
