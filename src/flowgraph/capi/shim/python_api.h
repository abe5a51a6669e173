/* The functions of Python that the shim uses. They are looked up by name, so one binary serves every version. */

typedef struct PyObject PyObject;

typedef struct {
    int failed;
    const char *function, *message;
    int exit_code;
} PyStatus;

/* Room for the PyPreConfig or PyConfig of any version. */
typedef union {
    int ints[1024];
    void *alignment;
} Config;

#define PYTHON_FUNCTIONS(X)                                                             \
    X(int, Py_IsInitialized, void)                                                      \
    X(void, PyPreConfig_InitIsolatedConfig, Config *)                                   \
    X(PyStatus, Py_PreInitialize, Config *)                                             \
    X(void, PyConfig_InitIsolatedConfig, Config *)                                      \
    X(PyStatus, PyConfig_SetBytesArgv, Config *, intptr_t, char *const *)               \
    X(PyStatus, Py_InitializeFromConfig, Config *)                                      \
    X(void, PyConfig_Clear, Config *)                                                   \
    X(int, PyGILState_Check, void)                                                      \
    X(int, PyGILState_Ensure, void)                                                     \
    X(void, PyGILState_Release, int)                                                    \
    X(void *, PyEval_SaveThread, void)                                                  \
    X(void, PyEval_RestoreThread, void *)                                               \
    X(void, PyThreadState_Clear, void *)                                                \
    X(void, PyThreadState_DeleteCurrent, void)                                          \
    X(PyObject *, PyRun_StringFlags, const char *, int, PyObject *, PyObject *, void *) \
    X(PyObject *, Py_BuildValue, const char *, ...)                                     \
    X(void, Py_IncRef, PyObject *)                                                      \
    X(void, Py_DecRef, PyObject *)                                                      \
    X(PyObject *, PyErr_Occurred, void)                                                 \
    X(void, PyErr_Clear, void)                                                          \
    X(PyObject *, PyLong_FromLongLong, long long)                                       \
    X(long long, PyLong_AsLongLong, PyObject *)                                         \
    X(PyObject *, PyFloat_FromDouble, double)                                           \
    X(double, PyFloat_AsDouble, PyObject *)                                             \
    X(PyObject *, PyUnicode_FromString, const char *)                                   \
    X(const char *, PyUnicode_AsUTF8, PyObject *)                                       \
    X(PyObject *, PyMemoryView_FromMemory, const char *, intptr_t, int)                 \
    X(const char *, PyBytes_AsString, PyObject *)                                       \
    X(intptr_t, PySequence_Size, PyObject *)                                            \
    X(PyObject *, PySequence_GetItem, PyObject *, intptr_t)                             \
    X(PyObject *, PyList_New, intptr_t)                                                 \
    X(int, PyList_Append, PyObject *, PyObject *)                                       \
    X(PyObject *, PyTuple_GetItem, PyObject *, intptr_t)                                \
    X(PyObject *, PyObject_CallFunctionObjArgs, PyObject *, ...)                        \
    X(PyObject *, PyDict_New, void)                                                     \
    X(intptr_t, PyDict_Size, PyObject *)                                                \
    X(PyObject *, PyDict_GetItem, PyObject *, PyObject *)                               \
    X(PyObject *, PyDict_GetItemString, PyObject *, const char *)                       \
    X(PyObject *, PyDict_SetDefault, PyObject *, PyObject *, PyObject *)                \
    X(int, PyDict_DelItem, PyObject *, PyObject *)

#define DECLARE(result, name, ...) extern result (*name)(__VA_ARGS__);
PYTHON_FUNCTIONS(DECLARE)
